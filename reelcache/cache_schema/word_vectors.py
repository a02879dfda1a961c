"""Embeddings of words by a joint model's text side, attached to the feature that they can be compared with."""

import io
from collections.abc import Iterable, Mapping

import numpy as np

from reelcache.cache_schema.attachments import attach_files, attached_weights
from reelcache.cache_schema.container.tables import WEIGHTS_SUFFIX
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store
from reelcache.captions.tokenizer import tokenize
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
    attach_files(store, name, store[name].provenance, _word_file(vectors))


def files_for_captions(store: Store, name: str, annotations: Iterable[Annotation]) -> dict[str, bytes]:
    """The feature's attached files, without any word that these annotations lack."""
    files = attached_weights(store, name)
    if not (vectors := cached_words(store, name)):
        return files
    said = {word for note in annotations for caption in note.captions for word in tokenize(caption)}
    kept = {word: vector for word, vector in vectors.items() if word in said}
    if len(kept) == len(vectors):
        return files
    return {file: content for file, content in files.items() if not file.startswith(WORD_FILES)} | _word_file(kept)


def forget_unsaid_words(store: Store) -> None:
    """Drop the words that no caption has any more, so that compaction erases them."""
    for name in store:
        group = name + WEIGHTS_SUFFIX
        if has_text_side(store[name].provenance) and group in store and not store[group].records.failed_ids():
            before = attached_weights(store, name)
            after = files_for_captions(store, name, store.annotations().values())
            if dropped := before.keys() - after.keys():
                attach_files(store, name, store[name].provenance, after, drop=dropped)


def _word_file(vectors: Mapping[str, np.ndarray]) -> dict[str, bytes]:
    if not vectors:
        return {}
    np.savez(content := io.BytesIO(), words=list(vectors), vectors=np.stack(list(vectors.values())))
    return {f"{WORD_FILES}{digest(list(vectors))}.npz": content.getvalue()}
