"""Embeds text with the text side of the model that made a stored feature."""

import functools
import os
from collections.abc import Generator, Iterator, Mapping, Sequence

import numpy as np

from reelcache.cache_schema.store import Store
from reelcache.devices import choose_device, float32_as
from reelcache.errors import ReelcacheError, import_extra
from reelcache.extract.backends.probe import probed_step
from reelcache.extract.binding import bind_features, spec_of
from reelcache.extract.registry import Spec
from reelcache.extract.weights import digest_weights, locate_weights

_PROMPTS = {"Audio": "the sound of {}.", "Windows": "a video of {}."}
_USUAL_PROMPT = "a photo of {}."


class _TextSide:
    """Runs the ``text:`` feature of the same model, through the same checks and fast forms as an extraction."""

    def __init__(self, spec: Spec, device: str, bfloat16: bool) -> None:
        options = {key: spec.options[key] for key in ("layer", "weights") if spec.options.get(key) is not None}
        of_text = Spec(spec.name, f"text:{spec.kind.partition(':')[2]}", options, commit=spec.commit)
        (feature,) = bind_features([of_text], reader="pyav", stored={})
        self._prepare = feature.extractor.prepare
        self._step = probed_step(feature, choose_device(device), bfloat16=bfloat16, work_left=self._work_left)
        self._texts_done = self._texts_left = 0

    def batches(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        size = self._step.batch_rows
        for start in range(0, len(texts), size):
            some = texts[start : start + size]
            self._texts_done += len(some)
            self._texts_left = len(texts) - start - len(some)
            with float32_as("ieee"):
                rows = self._step([self._prepare(some)])["values"]
            yield rows

    def _work_left(self) -> float:
        return self._texts_left / self._texts_done


def embed_texts(
    store: Store,
    name: str,
    texts: Sequence[str],
    *,
    weights: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    bfloat16: bool = False,
) -> np.ndarray:
    """A row for each text. ``weights`` is the model's folder, if it came from one. The model stays loaded."""
    return np.concatenate(list(_text_side_of(store, name, weights, device, bfloat16).batches(texts)))


class StoredTextSides:
    """Embeds what a training needs. ``weights`` has the folder of each feature's model that came from one."""

    def __init__(self, weights: Mapping[str, str | os.PathLike[str]], device: str, bfloat16: bool) -> None:
        self._weights, self._device, self._bfloat16 = weights, device, bfloat16

    def load(self, store: Store, name: str) -> _TextSide:
        if store[name].provenance.has_random_weights:
            raise ReelcacheError(f"{name!r} has random weights, so its text side would mean nothing.")
        import_extra("transformers", extra="hf")  # Before its weights are downloaded.
        return _text_side_of(store, name, self._weights.get(name), self._device, self._bfloat16)

    def sentences(self, store: Store, name: str, texts: Sequence[str]) -> Generator[np.ndarray, None, None]:
        try:
            yield from self.load(store, name).batches(texts)
        finally:
            _text_side.cache_clear()

    def words(self, store: Store, name: str, texts: Sequence[str]) -> Generator[np.ndarray, None, None]:
        """A joint model has learnt from sentences, so each word is put into one."""
        prompt = _PROMPTS.get((store[name].provenance.media_input or {}).get("type", ""), _USUAL_PROMPT)
        return self.sentences(store, name, list(map(prompt.format, texts)))


def _text_side_of(
    store: Store, name: str, weights: str | os.PathLike[str] | None, device: str, bfloat16: bool
) -> _TextSide:
    provenance = store[name].provenance
    spec = spec_of(name, provenance, None if weights is None else os.fspath(weights))
    options = tuple(spec.options.items())
    digest = provenance.identity["weights"]
    return _text_side(spec.name, spec.kind, options, spec.pin.recorded, digest, device, bfloat16)


@functools.lru_cache(maxsize=1)
def _text_side(
    name: str, kind: str, options: tuple, commit: str | None, digest: str, device: str, bfloat16: bool
) -> _TextSide:
    spec = Spec(name, kind, dict(options), commit=commit)
    given, origin = spec.options.get("weights"), spec.extractor().origin()
    if digest_weights(locate_weights(name, given, origin, spec.pin), origin) != digest:
        raise ReelcacheError(
            f"{name!r} was extracted with other weights than those of {given or kind} now. "
            f"Say where they are with --weights {name}=PATH, or extract it again."
        )
    return _TextSide(spec, device, bfloat16)
