"""Lets networks run side by side, except while one is built, timed or run in TF32, which affects the process."""

import contextlib
import threading
from collections.abc import Iterator

_MOST_AT_ONCE = 64
_SEATS = threading.Semaphore(_MOST_AT_ONCE)
_CLEARING = threading.Lock()


@contextlib.contextmanager
def among_others() -> Iterator[None]:
    with _CLEARING:
        _SEATS.acquire()
    try:
        yield
    finally:
        _SEATS.release()


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Never enter this from within ``among_others``."""
    with _CLEARING, contextlib.ExitStack() as seats:
        for _ in range(_MOST_AT_ONCE):
            seats.enter_context(_SEATS)
        yield
