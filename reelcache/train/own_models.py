"""Notices when the code of a user's captioner gives other numbers than it did in training.

A run keeps a *probe*: what the model computes from seeded weights and seeded inputs. So an edited comment changes
nothing, an edit in a module that it imports is noticed too, and the probe tells nothing of the training data.
"""

import ast
import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from reelcache.models.captioner import Captioner, Captions, Videos
from reelcache.train.loop.fit import training_on

Probe = dict[str, Any]
"""The ``fields`` of a batch, and the numbers of ``captioning`` and of ``training``, or ``None`` where that fails."""

_ROWS, _STEPS, _LOGITS = 2, 4, 16
_TOLERANCE = 1e-4  # Of the largest number. Processors differ by about a hundredth of this.


def make_probe(build: Callable[[], Captioner], batch: Videos) -> Probe:
    fields = {
        name: {key: [str(value.dtype).removeprefix("torch."), list(value.shape[1:])] for key, value in part.items()}
        for name, part in batch.items()
    }
    return {"fields": fields} | {mode: _numbers(build, fields, mode) for mode in ("captioning", "training")}


def fits_probe(build: Callable[[], Captioner], probe: Probe, mode: str) -> bool:
    before, now = np.array(probe[mode], float), np.array(_numbers(build, probe["fields"], mode), float)
    return before.shape == now.shape and np.allclose(before, now, 0, _TOLERANCE * np.abs(before).max())


def is_same_program(one: bytes, other: bytes) -> bool:
    """Whether two source files differ only in their comments, docstrings and layout."""
    return _program(one) == _program(other)


def _program(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.dump(tree)


def _numbers(build: Callable[[], Captioner], fields: Mapping[str, Any], mode: str) -> list[float] | None:
    random = np.random.RandomState(0)  # NumPy promises never to change this generator's numbers.
    with training_on(torch.device("cpu"), seed=0), torch.set_grad_enabled(mode == "training"):
        try:
            # The copy spares any network that the class shares among its instances.
            model = copy.deepcopy(build()).train(mode == "training")
            _fill_weights(model, random)
            torch.default_generator.manual_seed(0)
            videos = {name: {key: _field(random, *form) for key, form in part.items()} for name, part in fields.items()}
            numbers = (_of_training if mode == "training" else _of_captioning)(model, videos)
        except Exception:  # A user's model may need a GPU, or real inputs.
            return None
    return numbers.tolist() if numbers.isfinite().all() else None


def _fill_weights(model: Captioner, random: np.random.RandomState) -> None:
    for _, weight in sorted(model.state_dict().items(), key=lambda entry: entry[0]):
        if weight.is_floating_point() and weight.numel():
            # A vector may be a variance, so it is positive.
            bound = math.sqrt(3 * len(weight) / weight.numel()) if weight.dim() > 1 else 0.5
            low = -bound if weight.dim() > 1 else 0.1
            weight.copy_(torch.tensor(random.uniform(low, bound, tuple(weight.shape))))


def _field(random: np.random.RandomState, dtype: str, shape: list[int]) -> torch.Tensor:
    """Masks are true, and labels and indices 0."""
    empty = torch.zeros(_ROWS, *shape, dtype=getattr(torch, dtype))
    if empty.is_floating_point():
        return empty.copy_(torch.tensor(random.normal(0, 2, tuple(empty.shape))))
    return ~empty if dtype == "bool" else empty


def _words(model: Captioner) -> torch.Tensor:
    """(T, N): the start, and then the first few ids, which every vocabulary has."""
    words = torch.arange(_STEPS * _ROWS).view(_STEPS, _ROWS) % 3 + 1
    words[0] = model.specials.start
    return words


def _of_captioning(model: Captioner, videos: Videos) -> torch.Tensor:
    context, state, steps = model.encode(videos), None, []
    for words in _words(model):
        logits, state = model.step(context, state, words)
        steps.append(logits[:, :_LOGITS])
    return torch.cat(steps).flatten()


def _of_training(model: Captioner, videos: Videos) -> torch.Tensor:
    captions = Captions(_words(model), torch.arange(_ROWS), torch.arange(_STEPS * _ROWS))
    logits = model.teacher_forced(model.encode(videos), captions)[:, :_LOGITS]
    logits.square().mean().backward()
    gradient = torch.nn.utils.get_total_norm([one.grad for one in model.parameters() if one.grad is not None])
    return torch.cat([logits.detach().flatten(), gradient[None]])
