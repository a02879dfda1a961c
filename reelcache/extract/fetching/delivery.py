"""The unit of fetching."""

from dataclasses import dataclass

from reelcache.extract.planning.items import Item, Shipment
from reelcache.sources.copies import Holder


@dataclass(frozen=True)
class Delivery:
    """One pass over an archive or a file, for the ``items`` in it.

    With a ``shipment``, the archive's names are not known yet. Each of its media files is an item, found as it passes.
    """

    holder: Holder
    items: tuple[Item, ...] = ()
    shipment: Shipment | None = None

    @property
    def shown(self) -> list[str]:
        """What a message calls its items."""
        return [self.shipment.archive.shown] if self.shipment else [item.id for item in self.items]


def stamp_number(stamp: str) -> int:
    """What a fetched item's source has in place of a file's time."""
    return int(stamp, 16) >> 1
