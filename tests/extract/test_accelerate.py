"""The fast forms of the networks against the plain ones."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from reelcache.cache_schema.recipe import Recipe
from reelcache.errors import ReelcacheError
from reelcache.extract.accelerate import BatchStep
from reelcache.extract.feature import Feature, bind_features
from reelcache.extract.inputs import Frames, Windows
from reelcache.extract.registry import Spec


def pictures(count, height=8, width=8):
    coarse = np.random.default_rng(0).integers(0, 256, (count, 6, 6, 3), np.uint8)
    return np.stack([Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC) for frame in coarse])


def step_of(network, device, rows=64):
    @dataclass(frozen=True)
    class Extractor:
        batch_rows = rows

        def network(self):
            return network

    recipe = Recipe(kind="own", type="vectors", settings={}, identity={})
    return BatchStep(Feature("own", Extractor(), Frames(fps=1), recipe), torch.device(device))


ON_GPU = ["irv2", "resnext", "resnet101", "resnet101,output_stride=8", "c3d", "eco", "reltr", "detr"]


@pytest.mark.parametrize(
    ("spec", "device"),
    [
        ("timm:resnet18,size=64", "cpu"),
        ("timm:resnet18,size=64,output=maps,output_stride=8,grid=4", "cpu"),
        ("timm:vit_tiny_patch16_224,output=maps", "cpu"),
        *(pytest.param(spec, "cuda", marks=pytest.mark.gpu) for spec in ON_GPU),
    ],
)
def test_the_fast_form_is_used_and_equals_float32(spec, device):
    (feature,) = bind_features([Spec.parse(f"{spec},weights=random")], reader="pyav", stored={})
    wanted = feature.input
    length = wanted.length if isinstance(wanted, Windows) else 1
    rows = pictures(3 * length, *(wanted.crop or wanted.size or (240, 320)))
    rows = rows.reshape(3, length, *rows.shape[1:]) if length > 1 else rows
    step = BatchStep(feature, torch.device(device))
    fast, plain = step([rows[:1], rows[1:]]), step([rows], plain=True)
    assert step.precision == ("float16" if device == "cuda" else "float32")
    assert isinstance(step.form_for(torch.from_numpy(rows).movedim(-1, 1), 3), torch.jit.ScriptModule)
    for key, values in plain.items():
        cosines = torch.cosine_similarity(*(torch.from_numpy(side).flatten(1).double() for side in (fast[key], values)))
        assert cosines.min() >= 0.999, key


class Overflowing(nn.Module):
    """White frames overflow float16 in the middle; the infinities cancel to NaN, which a ReLU might hide."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 1), nn.ReLU(), nn.Conv2d(16, 16, 1), nn.ReLU(), nn.Conv2d(16, 16, 1), nn.ReLU()
        )
        nn.init.constant_(self.layers[0].weight, 200)
        self.layers[2].weight.data[:] = torch.tensor([0.003, -0.001] * 8)[:, None, None]
        nn.init.constant_(self.layers[4].weight, 0.1)

    def forward(self, frames):
        return {"values": self.layers(frames.to(self.layers[0].weight.dtype)).float().mean(dim=(2, 3))}


@pytest.mark.gpu
def test_a_row_that_overflows_half_precision_is_computed_again_in_float32():
    step, frames = step_of(Overflowing(), "cuda"), pictures(5) // 4
    frames[3] = 255
    np.testing.assert_allclose(step([frames])["values"], step([frames], plain=True)["values"], rtol=0.01)


class Greedy(nn.Module):
    def __init__(self, most):
        super().__init__()
        self.most = most

    def forward(self, frames):
        if len(frames) > self.most:
            if frames.is_cuda:
                torch.empty(1 << 42, device="cuda")
            raise torch.OutOfMemoryError("CUDA out of memory")
        return {"values": frames.float().mean(dim=(2, 3))}


def test_running_out_of_memory_shrinks_the_batch(device, monkeypatch):
    monkeypatch.setattr("reelcache.extract.accelerate._MAX_FROZEN_SHAPES", 0)
    step, frames = step_of(Greedy(3), device, rows=256), pictures(16)
    np.testing.assert_allclose(step([frames[:5], frames[5:]])["values"], frames.mean(axis=(1, 2)), rtol=1e-5)
    assert step.batch_rows == 2
    with pytest.raises(ReelcacheError, match="does not fit"):
        step_of(Greedy(0), device)([frames])


class BakesItsBatchSize(nn.Module):
    def forward(self, frames):
        return {"values": frames.float().mean(dim=(2, 3)) * len(frames) / frames.shape[0]}


def test_a_trace_that_gives_other_numbers_is_not_used(device):
    frames = pictures(4)
    np.testing.assert_allclose(
        step_of(BakesItsBatchSize(), device)([frames])["values"], frames.mean(axis=(1, 2)), rtol=1e-5
    )
