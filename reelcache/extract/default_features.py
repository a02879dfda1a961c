"""What ``extract`` computes when it is given no feature."""

from collections.abc import Mapping

from reelcache.cache_schema.maintenance.describe import lineage_of
from reelcache.cache_schema.store import Store
from reelcache.errors import UsageError, unknown
from reelcache.extract.binding import stored_spec
from reelcache.extract.registry import LOOK, Spec, gather_specs


def default_specs(store: Store | None, weights: Mapping[str, str]) -> list[Spec]:
    """The store's own features, each after those that it is computed from. A store without any begins with ``look``."""
    if store is None or not store.features:
        return gather_specs([LOOK], None, weights)
    names = [name for name in store if store[name].provenance.kind != "imported"]
    if not names:
        raise UsageError("The store's features were all imported. Name what to extract with --feature or --preset.")
    if strangers := weights.keys() - set(names):
        raise UsageError("--weights: " + unknown("feature", min(strangers), names))
    names.sort(key=lambda name: len(lineage_of(store, name)))
    return [stored_spec(name, store[name].provenance, weights.get(name)) for name in names]
