"""Gets the embeddings of sentences from a feature's text side, and keeps them in the user's cache.

They are no part of the store's data, and serve every store whose feature is of the same model.
"""

import io
import logging
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from reelcache.atomic import replace_file
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store
from reelcache.progress import Progress
from reelcache.seals import digest
from reelcache.train.text_sides import Embeddings, GetTextSides, collected
from reelcache.user_folders import cache_folder

logger = logging.getLogger(__name__)


def sentence_embeddings(
    store: Store, name: str, texts: Sequence[str], text_sides: GetTextSides, progress: Progress
) -> np.ndarray:
    """A float16 row for each text."""
    folder = _folder_for(store[name].provenance)
    known = _cached(folder, texts)
    if missing := [text for text in dict.fromkeys(texts) if text not in known]:
        logger.info("Embedding %d sentences with the text side of %s", len(missing), name)
        batches = text_sides().sentences(store, name, missing)
        known |= collected(missing, batches, partial(_keep, folder), partial(progress, "embedding sentences"))
    return np.stack([known[text] for text in texts])


def _folder_for(made: Provenance) -> Path:
    return cache_folder() / "sentences" / digest([made.kind, made.identity.get("weights"), made.settings.get("layer")])


def _key(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())


def _cached(folder: Path, texts: Sequence[str]) -> Embeddings:
    wanted = {_key(text): text for text in texts}
    found: Embeddings = {}
    for file in sorted(folder.glob("*.npz")):
        # A zip has checksums, so the sentences of a damaged file are embedded again.
        with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), file.open("rb") as stream:
            arrays = np.load(stream, allow_pickle=False)
            if wanted.keys() & (keys := arrays["keys"].tolist()):
                found |= {wanted[key]: row for key, row in zip(keys, arrays["vectors"], strict=True) if key in wanted}
    return found


def _keep(folder: Path, vectors: Embeddings) -> None:
    """Each call adds a file of its own, so trainings that overlap lose nothing."""
    keys = list(map(_key, vectors))
    np.savez(content := io.BytesIO(), keys=keys, vectors=np.stack(list(vectors.values())))
    with suppress(OSError):  # A full or read-only disk costs only time.
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(folder / f"{digest(keys)}.npz", content.getvalue())
