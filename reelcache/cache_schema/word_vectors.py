"""Embeddings of words by a joint model's text side, attached to the feature that they can be compared with."""

import io
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from reelcache.cache_schema.attachments import attach_weights, attached_weights
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store
from reelcache.seals import digest

WORD_FILES = "words-"


def has_text_side(provenance: Provenance) -> bool:
    return provenance.kind.startswith("hf:") and provenance.settings.get("pool") == "joint"


def cached_words(store: Store, name: str) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for file, content in sorted(attached_weights(store, name).items()):
        if file.startswith(WORD_FILES):
            arrays = np.load(io.BytesIO(content), allow_pickle=False)
            found |= zip(arrays["words"].tolist(), arrays["vectors"], strict=True)
    return found


def cache_words(store: Store, name: str, vectors: Mapping[str, np.ndarray]) -> None:
    """Each call adds a file of its own, so jobs that overlap lose nothing."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{WORD_FILES}{digest(list(vectors))}.npz")
        np.savez(file, words=list(vectors), vectors=np.stack(list(vectors.values())))
        attach_weights(store, name, store[name].provenance, [file])
