"""Works out which archives and URLs must be read, without fetching any, and keeps track of what they held."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from reelcache.cache_schema.listings import Listing, read_listing, save_listing
from reelcache.cache_schema.records import Record, Source
from reelcache.cache_schema.store import Store
from reelcache.captions.ids import without_extension
from reelcache.errors import ReelcacheError
from reelcache.extract.fetching.delivery import Delivery, stamp_number
from reelcache.extract.fetching.triage import Rules, is_withdrawn
from reelcache.extract.planning.items import Catalogue, Item, Shipment, require_one_clip
from reelcache.extract.planning.sources import holds_no_media, looked_at, media_names, shipped_items
from reelcache.extract.runtime.outcome import Job, Outcome
from reelcache.seals import digest
from reelcache.sources.archives import Archive
from reelcache.sources.copies import Holder, holder_key, holder_of, name_in_holder
from reelcache.sources.files import File, side_by_side
from reelcache.sources.members import is_quick_to_list


@dataclass
class Due:
    """``jobs`` tell what the deliveries' known items seem to lack. Those of unlisted archives come on top."""

    deliveries: list[Delivery] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    settled: list[Outcome] = field(default_factory=list)  # The withdrawn items, and failures that stand.

    @property
    def unlisted(self) -> list[Shipment]:
        return [delivery.shipment for delivery in self.deliveries if delivery.shipment]


class FetchPlan:
    """``named`` are the items that lists and folders have at URLs or in archives. ``beside`` has all such ids."""

    def __init__(
        self, store: Store | None, named: Sequence[Item], shipments: Sequence[Shipment], beside: Catalogue, rules: Rules
    ) -> None:
        self.rules, self._named, self._beside = rules, named, beside
        is_alone = len(shipments) == 1 and not beside
        self._shipments = side_by_side(looked_at if is_alone else _looked_at_if_there, shipments)
        self._holders: dict[str, Holder] = {one.archive.shown: one.archive for one in self._shipments}
        self._by_place: dict[str, list[Shipment]] = defaultdict(list)
        for shipment in self._shipments:
            self._by_place[shipment.archive.shown].append(shipment)
        self._hashes: dict[str, dict[str, str]] = defaultdict(dict)  # holder -> name -> hash, as far as it is known
        self._names: dict[Shipment, list[str]] = {}
        self._given_up: set[str] = set()  # The items that have failed in this run.
        self._cut_short: set[str] = set()  # The archives of which only some names could be read.
        self._shipped: tuple[int, list[Item]] = 0, []
        self._unsaved: list[Shipment] = []
        side_by_side(lambda shipment: self._list(store, shipment), self._shipments)

    @property
    def knows_all_names(self) -> bool:
        return len(self._names) == len(self._shipments) and not self._cut_short

    def shipped(self) -> list[Item]:
        """The items of the archives whose names are known by now."""
        if self._shipped[0] != len(self._names):
            self._shipped = len(self._names), shipped_items(list(self._names.items()), self._beside)
        return self._shipped[1]

    def items(self) -> list[Item]:
        return [*self._named, *self.shipped()]

    def read_names(self, *, local_only: bool) -> None:
        """Go through the unlisted archives for their names alone, where nothing is to be extracted from them."""
        for shipment in self._shipments:
            if shipment not in self._names and (shipment.archive.is_local or not local_only):
                self._names[shipment] = list(dict.fromkeys(media_names(shipment.archive)))

    def late_twins(self, store: Store) -> set[str]:
        """The plain ids under which files were stored before a stream showed others of the same names."""
        twins = {without_extension(item.id) for item in self.shipped() if not item.extension}
        held = (store[name].records.among(twins) for name in self.rules.features if name in store and twins)
        return {item_id for records in held for item_id in records}

    def require_media(self) -> None:
        if self._shipments and self.knows_all_names and not any(self._names.values()) and not self._beside:
            raise holds_no_media(self._shipments[0].archive.shown)

    def require_own_ids(self, store: Store, all_shards: Sequence[Shipment]) -> None:
        """Refuse an id that another job's archive has too. Each job saves its listings first, so the last sees all."""
        own = {(one.archive.shown, one.prefix) for one in self._shipments}
        if not (others := [one for one in all_shards if (one.archive.shown, one.prefix) not in own]):
            return
        items = {item.id: item for item in self.shipped()}

        def compare(shipment: Shipment) -> None:
            for label in read_listing(store.contents, _listing_key(_looked_at_if_there(shipment))) or ():
                if item := items.get(without_extension(label)) or items.get(label):
                    require_one_clip(item, shipment.item(label.removeprefix(shipment.prefix)))

        side_by_side(compare, others if items else ())

    def due(self, store: Store | None) -> Due:
        items = [item for item in self.items() if item.id not in self._given_up]
        records: dict[str, dict[str, Record]] = defaultdict(dict)
        for name in self.rules.features:
            if store is not None and name in store:
                for item_id, record in store[name].records.among(item.id for item in items).items():
                    records[item_id][name] = record
        self._look_at([item for item in items if item.id in records])
        due, by_holder, stamps = Due(), defaultdict(list), dict[str, int]()
        for item in items:
            key, name, holder = self._place_of(item)
            if key not in stamps:
                stamps[key] = stamp_number(key if isinstance(holder, bytes) else holder.stamp)
            now = Source(mtime_ns=stamps[key], hash=self._hashes.get(key, {}).get(name, ""))
            if store is not None and is_withdrawn(store.contents.ledger, item, now, is_stored=item.id in records):
                due.settled.append(Outcome(item.id, withdrawn=True))
                continue
            missing, failures = self.rules.lacking(item, records.get(item.id, {}), now)
            if missing:
                by_holder[key].append(item)
                due.jobs.append(Job(item, tuple(missing)))
            elif failures:
                due.settled.append(Outcome(item.id, failures=failures, failed_before=True))
        due.deliveries = [Delivery(self._place_of(share[0])[2], tuple(share)) for share in by_holder.values()]
        for shipment in self._shipments:
            if shipment not in self._names:
                due.deliveries.append(Delivery(shipment.archive, shipment=shipment))
        return due

    def note(self, outcome: Outcome) -> None:
        if outcome.failures or outcome.withdrawn:
            self._given_up.add(outcome.item_id)
        if (receipt := outcome.receipt) is None:
            return
        self._hashes[outcome.item_id] |= receipt.hashes
        if isinstance(archive := self._holders.get(outcome.item_id), Archive):
            if receipt.listed_under is not None:
                self._names[Shipment(archive, receipt.listed_under)] = list(receipt.hashes)
            if outcome.failures:
                self._cut_short.add(archive.shown)
            if archive.shown not in self._cut_short:
                self._unsaved += [one for one in self._by_place.get(archive.shown, ()) if one in self._names]

    def save(self, store: Store) -> None:
        """The listings of the archives that have been read since the last call."""
        while self._unsaved:
            shipment = self._unsaved.pop()
            hashes = self._hashes[shipment.archive.shown]
            listing = {shipment.prefix + name: hashes.get(name, "") for name in self._names[shipment]}
            save_listing(store.contents, _listing_key(shipment), listing)

    def _list(self, store: Store | None, shipment: Shipment) -> None:
        if shipment.archive.parts[0].version is None:
            return
        saved: Listing | None = None if store is None else read_listing(store.contents, _listing_key(shipment))
        if saved is not None:
            hashes = {label.removeprefix(shipment.prefix): content_hash for label, content_hash in saved.items()}
            self._names[shipment], self._hashes[shipment.archive.shown] = list(hashes), hashes
            return
        # A damaged archive, or one that repeats a name, is left for the pass that reads all that can be read.
        with suppress(ReelcacheError, OSError):
            if is_quick_to_list(shipment.archive) and len(set(names := media_names(shipment.archive))) == len(names):
                self._names[shipment] = names

    def _place_of(self, item: Item) -> tuple[str, str, Holder]:
        assert item.clip.origin is not None
        key = holder_key(holder := holder_of(item.clip.origin))
        return key, name_in_holder(item.clip.origin), self._holders.get(key, holder)

    def _look_at(self, stored: Sequence[Item]) -> None:
        """Ask for the versions of the files that the store has items of. One that does not answer is due."""
        unseen = {
            key: holder
            for key, _, holder in map(self._place_of, stored)
            if key not in self._holders and key not in self._hashes
            if not (isinstance(holder, File) and holder.version is not None)
        }

        def look(key: str) -> None:
            if not isinstance(holder := unseen[key], bytes):
                with suppress(ReelcacheError, OSError):
                    self._holders[key] = holder.looked_at()

        side_by_side(look, unseen)


def _looked_at_if_there(shipment: Shipment) -> Shipment:
    """One archive of many fails by name when its turn comes."""
    with suppress(ReelcacheError, OSError):
        return looked_at(shipment)
    return shipment


def _listing_key(shipment: Shipment) -> str:
    return digest([shipment.archive.stamp, shipment.prefix])
