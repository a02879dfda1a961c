"""Makes the parts of a store fit to be given away: without folders, URLs, or words of captions that stay behind."""

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from reelcache.cache_schema.container.tables import GroupData, source_text
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation, Source
from reelcache.captions.ids import id_key
from reelcache.errors import ReelcacheError
from reelcache.privacy import last_part, without_paths, without_places


def require_plain_name(name: str, provenance: Provenance) -> None:
    """A feature that was given no name is called after its kind, which may be the path of a model."""
    folders = re.sub(r"[^A-Za-z0-9_.-]+", "_", os.path.dirname(provenance.notes.get("model_folder", "").rstrip("/")))
    if folders.strip("._") and name.partition("_")[2].startswith(f"{folders}_"):
        raise ReelcacheError(
            f"The name {name!r} spells out the folders of its model. Give the feature another with `reelcache rename`."
        )


def with_shared_records(group: GroupData) -> GroupData:
    """A record keeps its file's name, and only those of its folders that the id has too."""
    sources = []
    for id, text in zip(group.columns["ids"].tolist(), group.columns["sources"].tolist(), strict=True):
        source = Source(*json.loads(text))
        sources.append(source_text(replace(source, path=_shared_name(source.path, id), folder="")))
    reasons = [reason and without_paths(reason) for reason in group.columns["reasons"].tolist()]
    cleaned = {"sources": np.array(sources, object), "reasons": np.array(reasons, object)}
    return replace(group, columns=group.columns | cleaned)


def shared_annotations(annotations: Mapping[str, Annotation], items: Collection[str]) -> dict[str, Annotation]:
    """A caption file may call its videos by their full paths or their URLs."""
    shared: dict[str, Annotation] = {}
    for id, note in annotations.items():
        name = id if id in items else without_places(id)
        rival = shared.get(name) or annotations.get(name, note)
        if name != id and (name in items or not name or rival.timed() != note.timed()):
            raise ReelcacheError(
                f"The captions of {id!r} have no video, and without its folders that id would be taken for another. "
                "Pair it with an item by `reelcache annotate --id-map`, or withdraw it with `reelcache remove --items`."
            )
        alias = _shared_name(note.source_id, name) if isinstance(note.source_id, str) else note.source_id
        shared[name] = replace(note, source_id=alias, origins=())
    return shared


def _shared_name(path: str, id: str) -> str:
    is_own = not ("/" in path or "\\" in path) or id_key(path) == id_key(id)
    return path if is_own else last_part(path)
