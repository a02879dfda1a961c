"""Embeds text with the text side of the model that made a stored feature."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from reelcache.cache_schema.store import Store
from reelcache.devices import cpu_has_bfloat16
from reelcache.errors import ReelcacheError
from reelcache.extract.backends.rows import each
from reelcache.extract.binding import spec_of
from reelcache.extract.faults import refusing
from reelcache.extract.kinds.hf.text import HfText
from reelcache.extract.registry import Spec
from reelcache.extract.weights import digest_weights, locate_weights

_BATCH_TEXTS = 32


def embed_texts(
    store: Store, name: str, texts: Sequence[str], *, weights: str | os.PathLike[str] | None = None, device: str = "cpu"
) -> np.ndarray:
    """A row for each text. ``weights`` is the model's folder, if it came from one. The model stays loaded."""
    provenance = store[name].provenance
    spec = spec_of(name, provenance, None if weights is None else os.fspath(weights))
    embed = _text_side(spec.name, spec.kind, tuple(spec.options.items()), provenance.identity["weights"], device)
    return np.concatenate([embed(texts[at : at + _BATCH_TEXTS]) for at in range(0, len(texts), _BATCH_TEXTS)])


def embed_words(store: Store, name: str, words: Sequence[str], *, device: str, bfloat16: bool) -> np.ndarray:
    """A joint model has learnt from sentences, so each word is put into one."""
    provenance = store[name].provenance
    if provenance.has_random_weights:
        raise ReelcacheError(f"{name!r} has random weights, so a word prior would mean nothing.")
    frame = {"Audio": "the sound of {}.", "Windows": "a video of {}."}.get(
        (provenance.media_input or {}).get("type", ""), "a photo of {}."
    )
    try:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16 and device == "cpu" and cpu_has_bfloat16()):
            return embed_texts(store, name, list(map(frame.format, words)), device=device)
    finally:
        _text_side.cache_clear()


@functools.lru_cache(maxsize=1)
def _text_side(name: str, kind: str, options: tuple, digest: str, device: str) -> Callable[[Sequence[str]], np.ndarray]:
    spec = Spec(name, kind, dict(options))
    given, origin = spec.options.get("weights"), spec.extractor().origin()
    if digest_weights(locate_weights(name, given, origin), origin) != digest:
        raise ReelcacheError(
            f"{name!r} was extracted with other weights than those of {given or kind} now. "
            f"Say where they are with --weights {name}=PATH, or extract it again."
        )
    extractor = HfText(model=kind.partition(":")[2], layer=spec.options.get("layer"))
    extractor = replace(extractor, weights=locate_weights(name, given, extractor.origin()))
    with refusing(f"The text side of {kind} is refused", always=True):
        network = extractor.network().to(device)

    @torch.no_grad()
    def embed(texts: Sequence[str]) -> np.ndarray:
        return (
            network(each(extractor.prepare(texts), lambda tokens: torch.from_numpy(tokens).to(device)))["values"]
            .float()
            .cpu()
            .numpy()
        )

    return embed
