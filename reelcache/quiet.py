"""Keeps transformers from printing."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

from reelcache.errors import import_extra


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """It reports every unused weight in a table, among much else. What matters of that is checked by the caller."""
    its_logging = import_extra("transformers", extra="hf").utils.logging
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as restore:
        restore.callback(its_logging.set_verbosity, its_logging.get_verbosity())
        its_logging.set_verbosity(logging.ERROR)
        if its_logging.is_progress_bar_enabled():
            restore.callback(its_logging.enable_progress_bar)
            its_logging.disable_progress_bar()
        yield
