"""Tells which items are copies or cuts of one video."""

from collections.abc import Iterable, Mapping

from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store
from reelcache.captions.splits import Footage


def footage_of(store: Store, ids: Iterable[str], among: Mapping[str, Provenance] | None = None) -> dict[str, Footage]:
    """What each of the items was made from, if that is known to the store's features, or to those ``among`` them."""
    made = {name: store[name].provenance for name in store} if among is None else among
    roots = sorted(name for name in made if not (made[name].derived_from or made[name].from_annotations))
    from_media = [name for name in roots if made[name].reader]
    # An imported feature tells only its own values, which may be alike for many items, so all must agree.
    imported = [name for name in roots if name not in from_media]
    if among is None:  # One that was tried on a few items must not part them from their copies.
        most = max((len(store[name]) for name in imported), default=0)
        imported = [name for name in imported if 2 * len(store[name]) > most]
    found = {}
    for item in ids:
        for witnesses in (*([name] for name in from_media), imported):
            records = (store[name].records.get(item) for name in witnesses)
            if sources := [record.source for record in records if record and record.source.hash]:
                content = "+".join(source.hash for source in sources)
                found[item] = Footage(content, sources[0].start_seconds, sources[0].end_seconds)
                break
    return found
