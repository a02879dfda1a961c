"""The check of training: the device's fastest steps against eager ones on the CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from reelcache.cache_schema.examples import whole_items
from reelcache.devices import choose_device
from reelcache.models.registry import build_captioner
from reelcache.models.vocabulary import Vocabulary
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import TrainSettings
from reelcache.train.data.caption_table import CaptionTable
from reelcache.train.data.corpus import Corpus
from reelcache.train.loop.fit import training_on
from reelcache.train.loop.stepper import Stepper
from reelcache.train.objectives.losses import cross_entropy
from reelcache.workflows.doctor.findings import Findings, Verdict

_VIDEOS, _CAPTIONS_EACH, _WORDS, _WIDTH = 32, 5, 1000, 1536
_STEPS = 4
_TOLERANCE = 5e-3  # A GPU trains in TF32.


def training_step(findings: Findings) -> Verdict:
    chosen, cpu = choose_device(findings.device), torch.device("cpu")
    with training_on(cpu, seed=0):
        plain, _ = _step_on(cpu, steady_shapes=chosen.type == "cpu")
        expected = [plain() for _ in range(_STEPS)]
    with training_on(chosen, seed=0):
        fast, stepper = _step_on(chosen, steady_shapes=chosen.type == "cuda")
        found = [fast() for _ in range(_STEPS)]
        rate = findings.time("training", fast, units=1)
    if chosen.type == "cuda" and not stepper.captures:
        return False, "a step could not be captured as a CUDA graph"
    if not np.allclose(found, expected, rtol=_TOLERANCE) or found[-1] >= found[0]:
        return False, f"the losses are {found}, and those of plain steps on the CPU {expected}"
    how = "replayed graphs" if stepper.captures else "steps that drop finished captions"
    return True, f"{how} equal plain steps; {1000 / rate:.1f} ms for an LSTM on {_VIDEOS * _CAPTIONS_EACH} captions"


def _step_on(device: torch.device, *, steady_shapes: bool) -> tuple[Callable[[], float], Stepper]:
    """A function that takes one step on a fixed batch, and gives its loss."""
    random = np.random.default_rng(0)
    captions = [
        [list(map(str, random.integers(_WORDS, size=random.integers(5, 15)))) for _ in range(_CAPTIONS_EACH)]
        for _ in range(_VIDEOS)
    ]
    corpus, settings = Corpus(whole_items(map(str, range(_VIDEOS))), captions), TrainSettings(dropout=0)
    vocabulary = Vocabulary.count(corpus.flat, min_count=1)
    inputs = [ModelInput(name="look", role="context", width=_WIDTH)]
    model = build_captioner("lstm", inputs, settings, vocabulary).to(device)
    table = CaptionTable(corpus, vocabulary, settings.max_words)
    vectors = torch.from_numpy(random.standard_normal((_VIDEOS, _WIDTH), np.float32)).to(device)
    batch = table.batch(np.arange(_VIDEOS), device, steady_shapes=steady_shapes)
    batch["videos"] = {"look": {"vector": vectors, "present": torch.ones(_VIDEOS, dtype=torch.bool, device=device)}}
    stepper = Stepper(model, partial(cross_entropy, model), settings)
    return lambda: stepper(batch).item(), stepper
