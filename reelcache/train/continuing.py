"""Going on from earlier work: resuming a run in its folder, and starting from another run's weights."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from reelcache.captions.ids import some
from reelcache.errors import ReelcacheError
from reelcache.models.captioner import Captioner
from reelcache.models.registry import captioner_class
from reelcache.models.vocabulary import UNKNOWN, Vocabulary
from reelcache.runs import old_formats
from reelcache.runs.folder import CHECKPOINT, DESCRIPTION, WEIGHTS
from reelcache.runs.learnt import Learnt
from reelcache.runs.settings import SearchSettings
from reelcache.runs.tensor_files import TensorFile
from reelcache.seals import digest, digest_of_lists
from reelcache.settings import option_names
from reelcache.train.data.corpus import Corpus
from reelcache.train.data.videos import Statistics
from reelcache.train.trained import TrainedRun

logger = logging.getLogger(__name__)

_FREE_ON_RESUME = ("epochs", "patience", "bfloat16", "cuda_graphs", "tensorboard", *option_names(SearchSettings))


def run_key(run: TrainedRun, learnt: Learnt) -> str:
    """A digest of the run's identity. It is equal for two runs if one may go on from the other's checkpoint."""
    fixed = {key: value for key, value in run.saved_settings.items() if key not in _FREE_ON_RESUME}
    items = digest_of_lists(item[:3] for part in learnt.values() for item in part)
    return digest([run.model, fixed, run.data, run.start, items])


def run_in(folder: Path) -> TrainedRun | None:
    """The run that is in the folder already, if it has got as far as any weights."""
    present = sorted(name for name in (WEIGHTS, CHECKPOINT) if (folder / name).exists())
    if present and not (folder / DESCRIPTION).exists():
        raise ReelcacheError(
            f"{folder} has {' and '.join(present)} but no {DESCRIPTION}. Copy it again, or choose a new --out."
        )
    return TrainedRun.read(folder) if present else None


def require_resumable(
    earlier: TrainedRun, run: TrainedRun, learnt: Learnt, corpora: Sequence[Corpus], start: TrainedRun | None
) -> None:
    """The run that is in the folder is carried on or left alone, never overwritten."""
    if differences := _differences(earlier, run, learnt, _has_same_captions(earlier, learnt, corpora, start)):
        raise ReelcacheError(
            f"{run.folder} holds another run: {'; '.join(differences)}. "
            "Train into a new folder, or resume this run with what it was trained with."
        )
    if not (run.folder / CHECKPOINT).exists():
        raise ReelcacheError(f"{run.folder} has no {CHECKPOINT} to resume from. Choose a new --out, with --init.")
    if TensorFile.read(run.folder / CHECKPOINT).record.get("run", earlier.key) != earlier.key:
        raise ReelcacheError(f"{run.folder / CHECKPOINT} belongs to another run. Copy the run again.")


def _has_same_captions(
    earlier: TrainedRun, learnt: Learnt, corpora: Sequence[Corpus], start: TrainedRun | None
) -> bool:
    if earlier.learnt is None:
        captions = [(corpus.ids, corpus.captions) for corpus in corpora]
        return earlier.data == old_formats.data_digest(captions, start.data if start else "")
    before, now = (
        {(role, item.id): item.captions for role in ("train", "val") for item in lists[role]}
        for lists in (earlier.learnt, learnt)
    )
    return before == now


def _differences(earlier: TrainedRun, run: TrainedRun, learnt: Learnt, same_captions: bool) -> list[str]:
    if earlier.model != run.model:
        return [f"the model was {earlier.model}, now {run.model}"]
    earlier.code = run.code
    before, now = earlier.settings.to_json(), run.saved_settings
    differences = [
        f"{key} was {before.get(key)}, now {value}"
        for key, value in now.items()
        if before.get(key) != value and key not in _FREE_ON_RESUME
    ]
    fingerprints = [{name: each.provenances[name].fingerprint for name in each.features} for each in (earlier, run)]
    if fingerprints[0] != fingerprints[1] or earlier.inputs != run.inputs:
        differences.append("the features changed")
    elif earlier.sentences != run.sentences:
        differences.append("the sentences changed")
    elif not same_captions:
        differences.append("the captions, splits or starting run changed")
    elif earlier.learnt is not None:
        values = {item.id: item.values for role in ("train", "val") for item in earlier.learnt[role]}
        if changed := [one.id for role in ("train", "val") for one in learnt[role] if values[one.id] != one.values]:
            differences.append(f"the values of {len(changed):,} items changed ({some(changed)})")
        if earlier.start != run.start:
            differences.append("the weights of the starting run changed")
    if not differences and earlier.code_has_changed(for_training=True):
        differences.append(f"{run.model} has been edited, and computes other numbers")
    return differences


def grown_vocabulary(start: TrainedRun, captions: Sequence[Sequence[str]], min_count: int | None) -> Vocabulary:
    """The starting run's words under their ids, and then those that only the new captions have."""
    old, kind = start.vocabulary, captioner_class(start.code).Vocabulary
    if not old.tokens_are_words:
        return old
    known = set(old.words)
    try:
        added = [word for word in kind.count(captions, min_count).words if word not in known]
    except ReelcacheError:  # No word occurs often enough.
        added = []
    if added:
        logger.info("Added %d new words to the %d of %s, such as %s", len(added), len(old), start.folder, some(added))
    if gone := known.difference(old.words[: UNKNOWN + 1], *captions):
        logger.warning(
            "Before you share the run: it keeps %d words of %s that these captions lack", len(gone), start.folder
        )
    return kind([*old.words, *added])


def started_from(start: TrainedRun, run: TrainedRun, device: torch.device) -> tuple[Captioner, Statistics]:
    """The starting run's model. A new word begins as the mean of the old ones, but as rare as the rarest.

    A new place in a caption begins in the same way.
    """
    max_words = start.settings.model.max_words
    old, statistics = start.load(device, replace(run.settings.model, max_words=max_words))
    if len(run.vocabulary) == len(start.vocabulary) and run.settings.model.max_words == max_words:
        return old, statistics
    model, weights = run.build().to(device), old.state_dict()
    for name, target in model.state_dict().items():
        value = weights[name]
        if not target.numel():  # A table of hints, which is filled from the new data.
            continue
        for axis in (axis for axis in range(value.dim()) if value.shape[axis] != target.shape[axis]):
            filler = value.amin(axis, keepdim=True) if value.dim() == 1 else value.mean(axis, keepdim=True)
            value = torch.cat([value, *[filler] * (target.shape[axis] - value.shape[axis])], axis)
        target.copy_(value)
    return model, statistics
