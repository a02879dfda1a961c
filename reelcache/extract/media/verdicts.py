"""Words the outcome of reading a file."""

from collections.abc import Iterable

from reelcache.errors import ReelcacheError
from reelcache.extract.faults import is_the_items_fault
from reelcache.extract.media.events import Done


def describe(error: Exception) -> str:
    """The cause without the file's path, which would otherwise be stored and shared with the features.

    An error that is not the file's fault is raised again, as it must not be recorded against the file.
    """
    if not is_the_items_fault(error):
        raise error
    if isinstance(error, ReelcacheError):
        return str(error)
    return f"cannot be read: {getattr(error, 'strerror', None) or str(error) or type(error).__name__}"


def verdict(key: str, damage: str, *, accept_partial: bool) -> Done:
    """The end of a request that got its rows, from a file with the ``damage`` described or with none."""
    if not damage:
        return Done(key, "ok")
    return Done(key, "ok", damage, partial=True) if accept_partial else Done(key, "failed", damage)


def failed(keys: Iterable[str], error: Exception) -> list[Done]:
    reason = describe(error)
    return [Done(key, "failed", reason) for key in keys]
