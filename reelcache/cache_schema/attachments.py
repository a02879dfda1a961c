"""Small trained weights kept beside the feature that they made, so that a run can take them from the store alone."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from reelcache.cache_schema.container.tables import WEIGHTS_SUFFIX, is_safe_name
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import DamageError, Source
from reelcache.cache_schema.store import Store


def _attached(store: Store, name: str, provenance: Provenance) -> bool:
    group = name + WEIGHTS_SUFFIX
    return group in store and store[group].provenance.identity == {"feature": provenance.fingerprint}


def attach_weights(store: Store, name: str, provenance: Provenance, files: Sequence[Path]) -> None:
    attach_files(store, name, provenance, {file.name: file.read_bytes() for file in files})


def attach_files(
    store: Store, name: str, provenance: Provenance, files: Mapping[str, bytes], *, drop: Collection[str] = ()
) -> None:
    """Keep each file as an item of the group ``NAME.weights``, whose id is the file's name."""
    group = name + WEIGHTS_SUFFIX
    if _attached(store, name, provenance) and all(file in store[group] for file in files) and not drop:
        return
    with store.writer() as writer:
        if group in store and not _attached(store, name, provenance):
            writer.remove_feature(group)
            store.refresh()
        writer.declare(
            group, Provenance(kind="weights", type="weights", settings={}, identity={"feature": provenance.fingerprint})
        )
        for file, content in files.items():
            writer.add(group, file, {"values": np.frombuffer(content, np.uint8)}, Source())
        for file in drop:
            writer.absent(group, file, Source(), "replaced")


def attached_weights(store: Store, name: str) -> dict[str, bytes]:
    """The files that are attached to the feature, if any are."""
    if not _attached(store, name, store[name].provenance):
        return {}
    attached = store[name + WEIGHTS_SUFFIX]
    attached.require_undamaged()
    if unsafe := [file for file in attached.ids if not is_safe_name(file)]:
        raise DamageError(
            f"{store.location} has {unsafe[0]!r} among the weights of {name!r}, which cannot name a file."
        )
    return {file: attached[file]["values"].tobytes() for file in attached.ids}
