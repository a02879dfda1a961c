"""The errors that users are meant to read, and helpers that word them."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

HOW_TO_LOG_IN = "Check its name. If it is private or gated, ask for access, and run `hf auth login` or set HF_TOKEN."


class ReelcacheError(Exception):
    """A problem with the user's files, store or settings. The message names it and the way out."""


class UsageError(ReelcacheError):
    """An argument that is wrong whatever the files hold."""


def unknown(what: str, name: str, valid: Iterable[str]) -> str:
    """Word the refusal of a misspelt name, pointing to the nearest valid one."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {what} {name!r}.{hint} Valid: {', '.join(choices) or 'none'}."


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ReelcacheError(
            f"This needs {module}, which cannot be imported ({error}). "
            f'Install it with: pip install "reelcache[{extra}]"'
        ) from error


def login_advice(error: BaseException | None) -> str:
    """A sentence to append if the error, or one behind it, is the Hub's refusal of a user. Otherwise nothing."""
    while error is not None:
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            return f" {HOW_TO_LOG_IN}"
        error = error.__cause__
    return ""
