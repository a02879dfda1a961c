"""Tells a fault of one item from a fault of reelcache or its installation, which would fail every item."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

import av
import PIL

from reelcache.errors import ReelcacheError, UsageError
from reelcache.version import VERSION

_FROM_BAD_DATA = (ReelcacheError, av.FFmpegError, OSError, EOFError, ValueError, ArithmeticError, MemoryError)
_CAUSE_CHARACTERS = 300
_FROM_BAD_CODE = (ImportError, NameError)


def is_built_in(extractor: object) -> bool:
    return type(extractor).__module__.startswith("reelcache.")


@contextlib.contextmanager
def refusing(refusal: str, *, always: bool = False) -> Iterator[None]:
    """Turns whatever another library raises about a model into one line. ``always`` words our own errors so too."""
    try:
        yield
    except ReelcacheError as error:
        if always and type(error) in (ReelcacheError, UsageError):
            raise type(error)(f"{refusal}: {error}") from error
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:_CAUSE_CHARACTERS]
        raise ReelcacheError(f"{refusal}: {type(error).__name__}: {cause}") from error


def is_the_items_fault(error: Exception, extractor: object = None) -> bool:
    """``extractor`` is the one whose step raised. A user's own may refuse an item with nearly any error."""
    if isinstance(error, _FROM_BAD_CODE):
        return False
    own = extractor is not None and not is_built_in(extractor)
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    # Pillow's parsers raise all kinds for a damaged image.
    return own or isinstance(error, _FROM_BAD_DATA) or raised_in.parent == Path(PIL.__file__).parent


def name_error(error: Exception) -> str:
    """The error and the line that raised it."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"


def program_fault(item_id: str, cause: str) -> ReelcacheError:
    return ReelcacheError(
        f"The extraction stopped at {item_id!r}, through a fault of the code or its installation and not of that "
        f"file: {cause}. What was finished is stored. `reelcache doctor` checks the installation."
    )


def reason_for(error: Exception, extractor: object, item_id: str) -> str:
    """Why an extractor's step failed the item. This raises if the fault is not the item's."""
    if not is_the_items_fault(error, extractor):
        raise program_fault(item_id, name_error(error)) from error
    return str(error) if isinstance(error, ValueError | ReelcacheError) else repr(error)


def reader_versions(reader: str) -> str:
    """What a failure is stamped with. One that bears another stamp is worth trying again."""
    return f"reelcache {VERSION}, reader {reader}, av {av.__version__}, pillow {PIL.__version__}"
