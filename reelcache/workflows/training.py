"""``train_captioner``: the trainer, with a text side at hand for the words and sentences that are not yet cached."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reelcache.cache_schema.store import open_store
from reelcache.errors import UsageError, unknown
from reelcache.progress import Progress, silent
from reelcache.train.captioner import TrainingSummary, train_from_store
from reelcache.train.text_sides import TextSides


def train_captioner(
    store: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: str = "lstm",
    features: Sequence[str] = (),
    init: str | os.PathLike[str] | None = None,
    sentences: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    weights: Mapping[str, str | os.PathLike[str]] | None = None,
    device: str = "auto",
    trust_code: bool = False,
    progress: Progress = silent,
    on_epoch: Callable[[dict[str, float]], None] | None = None,
) -> TrainingSummary:
    """Train ``model`` on the store's train split into the folder ``out``, keeping the epoch that validates best.

    ``model`` is a name, such as ``lstm``, or ``module:Class``. ``features`` default to all that suit it.
    ``init`` starts from another run's weights, vocabulary and features, and ``trust_code`` allows code that came with
    that run. ``sentences`` is a text file with one on each line, or a caption file of other videos, to learn from
    beside the store's captions or without any. ``settings`` are those of ``--set``. The same call resumes a run.
    ``on_epoch`` is called with each new line of ``metrics.jsonl``. ``weights`` locates a feature's model for the word
    prior and the sentences, if that came from a folder.
    """
    located = weights or {}
    if located and (strangers := located.keys() - (names := open_store(store).features)):
        raise UsageError("--weights: " + unknown("feature", min(strangers), names))

    def text_sides(device: str, bfloat16: bool) -> TextSides:
        from reelcache.extract.text_side import StoredTextSides

        return StoredTextSides(located, device, bfloat16)

    return train_from_store(
        store,
        out,
        model=model,
        features=features,
        init=init,
        sentences=sentences,
        settings=settings or {},
        device=device,
        trust_code=trust_code,
        progress=progress,
        on_epoch=on_epoch,
        text_sides=text_sides,
    )
