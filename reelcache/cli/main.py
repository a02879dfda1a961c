"""The ``reelcache`` command: registers the subcommands and turns errors into exit statuses."""

import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Annotated, NoReturn

import typer

from reelcache.allocator import keep_freed_memory
from reelcache.cli import captions, doctor, ensemble, exchange, extract, search, store, train, workflows
from reelcache.cli.printing import note, silence
from reelcache.cli.progress import show_log
from reelcache.devices import is_out_of_memory
from reelcache.errors import ReelcacheError, UsageError
from reelcache.version import VERSION

app = typer.Typer(
    help="Extract video features in one pass, keep them in a reproducible store, and train captioners from it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich's help pages take longer to import than all the rest.
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COMMANDS: dict[str, Callable[..., None]] = {
    "extract": extract.extract,
    "features": extract.features,
    "search": search.search,
    "duplicates": search.duplicates,
    "annotate": captions.annotate,
    "info": store.info,
    "verify": store.verify,
    "pack": store.pack,
    "unpack": store.unpack,
    "compact": store.compact,
    "remove": store.remove,
    "restore": store.restore,
    "rename": store.rename,
    "import": exchange.import_,
    "export": exchange.export,
    "concepts": train.concepts,
    "train": train.train,
    "ensemble": ensemble.ensemble,
    "evaluate": train.evaluate,
    "score": captions.score,
    "compare": captions.compare,
    "caption": train.caption,
    "report": workflows.report,
    "run": workflows.run,
    "demo": workflows.demo,
    "doctor": doctor.doctor,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"reelcache {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


class Interrupted(BaseException):
    """Unwinds the command, which publishes what it has finished, on Ctrl-C, SIGTERM and SIGHUP alike."""


_received: list[int] = []


def _interrupt(number: int, _frame: FrameType | None) -> None:
    # Job schedulers repeat SIGTERM, which must not cut the publishing short. A second Ctrl-C does.
    for repeated in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(repeated, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if number == signal.SIGHUP and not sys.stderr.seekable():  # The terminal has gone.
        silence(sys.stderr)
    _received.append(number)
    raise Interrupted


def _prepare_streams() -> None:
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # It was closed, and its number must not go to a file of the store.
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def _fail(error: BaseException) -> NoReturn:
    if _received:  # A library may have turned the interruption into an error of its own.
        note("Interrupted. What was finished is saved; the same command carries on from there.")
        sys.exit(128 + _received[0])
    if isinstance(error, BrokenPipeError):
        silence(sys.stdout)
        sys.exit(128 + signal.SIGPIPE)
    if isinstance(error, ReelcacheError | OSError):
        note(f"error: {error}")
    elif isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and is_out_of_memory(error)):
        cause = str(error).strip().rpartition("\n")[2][:200] or "no more could be had"
        note(f"error: Out of memory ({cause}). Use a smaller model, batch or input, or a machine with more.")
    else:
        raise error
    try:
        sys.stdout.flush()
    except OSError:
        silence(sys.stdout)
    sys.exit(2 if isinstance(error, UsageError) else 1)


def main() -> None:
    keep_freed_memory()
    _prepare_streams()
    show_log()
    try:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, _interrupt)
        try:
            app(prog_name="reelcache")
        except SystemExit:
            sys.stdout.flush()  # Here an error can still be named.
            raise
    except (Exception, Interrupted) as error:
        _fail(error)
