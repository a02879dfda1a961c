"""How long jobs tell their caller how far they are."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is being counted, how many are done and how many there are; possibly from another thread."""


def silent(task: str, done: int, total: int) -> None:
    """The progress callback of a caller who does not ask for any."""
