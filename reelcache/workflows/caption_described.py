"""Captions files with a pretrained vision-language model, which is named as ``hf:MODEL`` in place of a run."""

import os
import tempfile
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reelcache.cache_schema.examples import Example
from reelcache.cache_schema.records import NO_ANNOTATION
from reelcache.cache_schema.store import open_store
from reelcache.captions.entries import tidy
from reelcache.captions.times import Span
from reelcache.errors import UsageError
from reelcache.extract.binding import bind_features
from reelcache.extract.extraction import Extraction
from reelcache.extract.loaded import ItemFailure, LoadedFeatures
from reelcache.extract.media.events import Clip
from reelcache.extract.planning.sources import Item
from reelcache.extract.registry import Spec
from reelcache.extract.runtime.pipeline import PipelineOptions
from reelcache.progress import Progress
from reelcache.train.predict import ScoredCaption
from reelcache.workflows.pieces import pieces_of, shot_spans

_FEATURE = "describe"

Described = tuple[dict[str, dict[str, np.ndarray]], dict[str, str]]
"""The fields of each clip that has a description, and why others failed."""


def names_a_model(run: str | os.PathLike[str]) -> bool:
    return os.fspath(run).startswith("hf:") and not os.path.isdir(run)


def describer_spec(
    run: str | os.PathLike[str], settings: Mapping[str, Any] | None, every: float | None, **for_runs: object
) -> Spec:
    """``settings`` are options of ``describe``. ``for_runs`` are the command's options that only a run can take."""
    if given := [name for name, value in for_runs.items() if value is not None]:
        raise UsageError(f"--{given[0]} is for a trained run, and not for hf:MODEL. Leave it out.")
    if not (model := os.fspath(run).removeprefix("hf:")):
        raise UsageError("'hf:' needs a model's name after the colon.")
    if fixed := {"model", "every", "shots"}.intersection(settings or {}):
        raise UsageError(
            f"--set cannot change {min(fixed)}. Name the model as hf:MODEL, and the spans with --every or --shots."
        )
    return Spec(_FEATURE, "describe", {**(settings or {}), "model": model, "every": every})


class ModelCaptions:
    """Captions one whole item at a time, with all the cores."""

    def __init__(self, spec: Spec, *, device: str) -> None:
        self.features = LoadedFeatures(bind_features([spec], reader="pyav", stored={}), device=device)

    def best(self, item: Item) -> str:
        if (fields := self.features.extract(item, NO_ANNOTATION).features[_FEATURE]) is None:
            raise ItemFailure("it has no picture")
        return tidy(fields["text"].item())

    def ranked(self, item: Item, count: int) -> list[ScoredCaption]:
        raise UsageError("hf:MODEL gives one caption, without a score. `top` needs a trained run.")


def describe_clips(
    spec: Spec, clips: Mapping[str, Clip], *, timed: bool, device: str, progress: Progress
) -> tuple[dict[Example, str], dict[str, str]]:
    """The caption of each clip or piece, which has a span if ``timed``, and why others have none."""
    items = _numbered(clips)
    if len(items) == 1 and not spec.options["every"] and not any(clip.origin for clip in clips.values()):
        described, failures = _describe_alone(spec, items, device)
    else:
        described, failures = _extract_in_batches(spec, items, device, progress)
    captions: dict[Example, str] = {}
    spans: Sequence[Span | None]
    for name, fields in described.items():
        if "end_times" in fields:
            spans = list(zip(fields["times"].tolist(), fields["end_times"].tolist(), strict=True))
        else:
            spans = pieces_of(clips[name], 0, None) if timed else [None]
        captions |= _captions(name, spans, fields)
    return captions, _lacking(clips, described, failures)


def describe_shots(
    spec: Spec, clips: Mapping[str, Clip], *, device: str, progress: Progress
) -> tuple[dict[Example, str], dict[str, str]]:
    """The caption of each shot, and why some clips have none. A still picture is one shot."""
    by_shot = replace(spec, options={**spec.options, "shots": True})
    described, failures = _extract_in_batches(by_shot, _numbered(clips), device, progress)
    captions: dict[Example, str] = {}
    for name, fields in described.items():
        spans = shot_spans(zip(fields["times"], fields["end_times"], strict=True))
        captions |= _captions(name, spans, fields)
    return captions, _lacking(clips, described, failures)


def _captions(name: str, spans: Sequence[Span | None], fields: Mapping[str, np.ndarray]) -> dict[Example, str]:
    return {Example(name, span): tidy(text) for span, text in zip(spans, fields["text"].tolist(), strict=True)}


def _lacking(clips: Mapping[str, Clip], described: Container[str], failures: Mapping[str, str]) -> dict[str, str]:
    return {name: failures.get(name, "it has no picture") for name in clips if name not in described}


def _numbered(clips: Mapping[str, Clip]) -> dict[str, Item]:
    return {
        name: Item(str(number), clip, os.path.basename(clip.path)) for number, (name, clip) in enumerate(clips.items())
    }


def _describe_alone(spec: Spec, items: Mapping[str, Item], device: str) -> Described:
    """The pipeline would give a lone clip only one lane's share of the cores."""
    ((name, item),) = items.items()
    model = ModelCaptions(spec, device=device)
    try:
        return {name: {"text": np.array([model.best(item)])}}, {}
    except ItemFailure as failure:
        return {}, {name: str(failure)}
    finally:
        model.features.close()


def _extract_in_batches(spec: Spec, items: Mapping[str, Item], device: str, progress: Progress) -> Described:
    with tempfile.TemporaryDirectory(prefix="reelcache-") as folder:
        extraction, due = (
            Extraction(folder, [spec], PipelineOptions(device=device), progress=progress),
            [*items.values()],
        )
        extraction.run(extraction.plan(due, retry_failed=False), due, format=None, scheduler=None)
        feature, failures = open_store(folder)[spec.name], extraction.summary.failures
        return (
            {name: feature[item.id] for name, item in items.items() if item.id in feature},
            {name: failures[item.id][spec.name] for name, item in items.items() if item.id in failures},
        )
