"""The unit of work, and what came of it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from reelcache.extract.planning.sources import Item


@dataclass(frozen=True)
class Job:
    """An item and the names of the features that it lacks."""

    item: Item
    features: tuple[str, ...]


@dataclass
class Outcome:
    """An item is settled when every one of its features is stored, absent or failed."""

    item_id: str
    partial: bool = False
    failures: dict[str, str] = field(default_factory=dict)  # feature -> reason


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
