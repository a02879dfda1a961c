"""The unit of work, and what came of it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from reelcache.extract.planning.items import Item


@dataclass(frozen=True)
class Job:
    """An item and the names of the features that it lacks.

    With a ``refusal`` it fails for that reason, unread. ``on_read`` is called once its file is no longer needed.
    """

    item: Item
    features: tuple[str, ...]
    refusal: str = ""
    on_read: Callable[[], None] | None = None


@dataclass(frozen=True)
class Receipt:
    """The hash of each file that was taken from an archive or a URL, by name, or "" for a broken one.

    Where all its media were taken, ``listed_under`` is the subfolder that their ids start with.
    """

    hashes: dict[str, str]
    listed_under: str | None


@dataclass
class Outcome:
    """An item is settled when every one of its features is stored, absent or failed.

    ``features`` are those that were worked on. An outcome with a ``receipt`` is that of an archive or a URL.
    """

    item_id: str
    partial: bool = False
    failures: dict[str, str] = field(default_factory=dict)  # feature -> reason
    features: tuple[str, ...] = ()
    source_bytes: int = 0
    failed_before: bool = False
    withdrawn: bool = False
    receipt: Receipt | None = None


OnSettled = Callable[[Outcome], None]


@dataclass(frozen=True)
class BusyShares:
    """The share of the run for which each stage was working rather than waiting for another."""

    decoding: float
    networks: float
    writing: float

    def __str__(self) -> str:
        shares = {"Decoding": self.decoding, "The networks": self.networks, "Writing": self.writing}
        return (
            f"{max(shares, key=shares.__getitem__)} set the pace (busy: decoding {self.decoding:.0%}, "
            f"networks {self.networks:.0%}, writing {self.writing:.0%})."
        )
