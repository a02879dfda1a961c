"""Shows a library call's progress and log on standard error: a bar on a terminal, plain lines elsewhere."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from reelcache.cli.printing import note
from reelcache.progress import Progress

_LINE_SECONDS = 10.0


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def show_log() -> None:
    logger = logging.getLogger("reelcache")
    logger.handlers, logger.propagate = [_NoteHandler()], False
    logger.setLevel(logging.INFO)
    # Dask's client logs tracebacks when its scheduler goes, which we say in one line. Dask sets this logger's level.
    logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)


class _Meter:
    """Measures from the first finished unit, so that loading the networks does not spoil the estimate."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None
        self._done = 0
        self.shown = time.monotonic()

    def text(self, done: int, total: int) -> str:
        now = time.monotonic()
        if self._first is None or done < self._done:  # A count that falls has started again.
            self._first = (now, done) if done else None
        self._done = done
        if self._first is None or done == self._first[1] or now - self._first[0] < 0.1:
            return f"{done}/{total}"
        rate = (done - self._first[1]) / (now - self._first[0])
        return f"{done}/{total}, {rate:.3g}/s, {timedelta(seconds=round((total - done) / rate))} left"


@contextlib.contextmanager
def shown_progress() -> Iterator[Progress]:
    meters: dict[str, _Meter] = {}

    def as_lines(task: str, done: int, total: int) -> None:
        meter = meters.setdefault(task, _Meter())
        text = meter.text(done, total)
        if time.monotonic() - meter.shown >= _LINE_SECONDS or (done == total and task == "extracting"):
            meter.shown = time.monotonic()
            note(f"{task}: {text}")

    if not sys.stderr.isatty():
        yield as_lines
        return
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bars

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[text]}"))
    with Bars(*columns, console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=False) as bars:
        bar: Any = bars.add_task("", visible=False, text="")

        def as_bar(task: str, done: int, total: int) -> None:
            text = meters.setdefault(task, _Meter()).text(done, total)
            bars.update(bar, description=task, completed=done, total=total, text=text, visible=done < total)

        yield as_bar
