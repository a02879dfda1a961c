"""The ``reelcache`` command: registers the subcommands and turns errors into exit statuses."""

import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Annotated

import typer

from reelcache.cli import captions, doctor, exchange, extract, store, train, workflows
from reelcache.cli.allocator import keep_freed_memory
from reelcache.cli.printing import note
from reelcache.cli.progress import show_log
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
    "annotate": captions.annotate,
    "info": store.info,
    "verify": store.verify,
    "pack": store.pack,
    "compact": store.compact,
    "remove": store.remove,
    "import": exchange.import_,
    "export": exchange.export,
    "concepts": train.concepts,
    "train": train.train,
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
    """Unwinds the command, which publishes what it has finished, on Ctrl-C and SIGTERM alike."""


def _interrupt(number: int, _frame: FrameType | None) -> None:
    # Job schedulers repeat SIGTERM, which must not cut the publishing short. A second Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    raise Interrupted(number)


def main() -> None:
    keep_freed_memory()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    show_log()
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        app(prog_name="reelcache")
    except (ReelcacheError, OSError) as error:
        note(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except Interrupted as interruption:
        note("Interrupted. What was finished is saved; the same command carries on from there.")
        sys.exit(128 + interruption.args[0])
