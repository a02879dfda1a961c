"""The fast forms of the networks against the plain ones."""

import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from reelcache.cache_schema.provenance import Provenance
from reelcache.devices import DeviceFault
from reelcache.errors import ReelcacheError
from reelcache.extract.backends import chooser, onednn
from reelcache.extract.backends.precision import half_copy
from reelcache.extract.backends.step import SPOT_CHECK_EVERY_BATCHES, BatchStep
from reelcache.extract.binding import BoundExtractor, bind_features
from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Frames, Windows
from reelcache.extract.registry import Spec


def pictures(count, height=8, width=8):
    coarse = np.random.default_rng(0).integers(0, 256, (count, 6, 6, 3), np.uint8)
    return np.stack([Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC) for frame in coarse])


def form_of(step, rows):
    return step.forms.form_for(torch.from_numpy(rows).movedim(-1, 1), pixels=True)


def step_of(network, device, rows=64, trace=True, **options):
    @dataclass(frozen=True)
    class Own(Extractor):
        batch_rows, traceable = rows, trace

        def network(self):
            return network

    recipe = Provenance(kind="own", type="vectors", settings={}, identity={})
    return BatchStep(BoundExtractor("own", Own(), Frames(fps=1), recipe), torch.device(device), **options)


ON_GPU = ["irv2", "resnext", "resnet101", "resnet101,output_stride=8", "c3d", "eco", "reltr", "detr"]


@pytest.mark.parametrize(
    ("spec", "device"),
    [
        ("timm:resnet18,size=64", "cpu"),
        ("timm:resnet18,size=64,output=maps,output_stride=8,grid=4", "cpu"),
        ("timm:vit_tiny_patch16_224,output=maps", "cpu"),
        *(pytest.param(spec, "cuda", marks=pytest.mark.gpu(real=True)) for spec in ON_GPU),
    ],
)
def test_the_fast_form_is_used_and_equals_float32(spec, device):
    (feature,) = bind_features([Spec.parse(f"{spec},weights=random")], reader="pyav", stored={})
    wanted = feature.input
    length = wanted.length if isinstance(wanted, Windows) else 1
    rows = pictures(3 * length, *(wanted.crop or wanted.size or (240, 320)))
    rows = rows.reshape(3, length, *rows.shape[1:]) if length > 1 else rows
    step = BatchStep(feature, torch.device(device))
    fast = step([rows[:1], rows[1:]])
    assert step.precisions == {"float16" if device == "cuda" else "float32"}
    assert form_of(step, rows).name == "frozen"
    plain = step([rows], plain=True)
    for key, values in plain.items():
        cosines = torch.cosine_similarity(*(torch.from_numpy(side).flatten(1).double() for side in (fast[key], values)))
        assert cosines.min() >= 0.999, key


class Pooled(nn.Sequential):
    def forward(self, frames):
        return {"values": super().forward(frames.to(self[0].weight.dtype)).float().mean(dim=(2, 3))}


def constant_convolution(weight):
    layer = nn.Conv2d(3, 4, 1, bias=False)
    nn.init.constant_(layer.weight, weight)
    return layer


def assert_equals_plain(step, frames):
    np.testing.assert_allclose(step([frames])["values"], step([frames], plain=True)["values"], rtol=0.01)


@pytest.mark.gpu
def test_a_row_that_overflows_half_precision_is_computed_again_in_float32():
    step, frames = step_of(Pooled(constant_convolution(87)), "cuda"), pictures(5) // 4
    frames[3] = 255
    found = step([frames])["values"]
    assert step.precisions == {"float16", "float32"}
    np.testing.assert_allclose(found, step([frames], plain=True)["values"], rtol=0.01)


def with_a_huge_variance():
    norm = nn.BatchNorm2d(4)
    norm.running_var.fill_(1e5)
    nn.init.constant_(norm.bias, 0.5)
    return Pooled(constant_convolution(4), norm, nn.ReLU()).eval()


@pytest.mark.gpu
def test_a_variance_beyond_float16_does_no_harm_to_a_video_that_opens_in_black():
    step, frames = step_of(with_a_huge_variance(), "cuda"), pictures(8)
    frames[:2] = 0
    assert_equals_plain(step, frames)
    assert form_of(step, frames).precision == "float16"


@pytest.mark.filterwarnings("ignore:.*deprecated")
@torch.no_grad()
def test_batch_norms_are_folded_in_float32():
    network, batch = with_a_huge_variance(), torch.from_numpy(pictures(2)).movedim(-1, 1)
    folded = torch.jit.freeze(torch.jit.trace(half_copy(network), batch, strict=False))
    assert "batch_norm" not in str(folded.graph)
    torch.testing.assert_close(folded(batch), network(batch), rtol=0.01, atol=0)


@pytest.mark.gpu
def test_a_weight_beyond_float16_keeps_the_network_in_float32():
    step = step_of(Pooled(constant_convolution(1e5), nn.Hardtanh(0, 1e9)), "cuda")
    assert_equals_plain(step, pictures(2))
    assert step.precisions == {"float32"}


class WrongInHalf(nn.Module):
    """In float16 it is wrong, without overflowing, for frames whose mean level is above ``level``."""

    def __init__(self, level):
        super().__init__()
        self.register_buffer("level", torch.tensor(float(level)))

    def forward(self, frames):
        means = frames.float().mean(dim=(1, 2, 3))[:, None]
        return {"values": torch.minimum(means, self.level) if self.level.dtype == torch.half else means}


@pytest.mark.gpu
def test_half_precision_is_tried_on_a_textured_frame_even_if_all_real_ones_are_black():
    step, black = step_of(WrongInHalf(10), "cuda"), np.zeros((4, 8, 8, 3), np.uint8)
    step([black])
    assert step.precisions == {"float32"}


@pytest.mark.gpu
@pytest.mark.parametrize("good_batches", [1, 2 * SPOT_CHECK_EVERY_BATCHES])
def test_a_spot_check_ends_half_precision_when_it_goes_wrong_later(caplog, good_batches):
    step, white = step_of(WrongInHalf(200), "cuda"), np.full((4, 8, 8, 3), 255, np.uint8)
    for _ in range(good_batches):
        step([pictures(4)])
    assert step.precisions == {"float16"}
    assert [step([white])["values"].min() for _ in range(2)] == [255, 255]
    assert step.precisions == {"float16", "float32"}
    assert caplog.text.count("not all were checked") == 1


class Watching(nn.Module):
    """Notes the size of each batch, and fails with ``words`` for one of more than ``most`` rows."""

    sizes = None

    def __init__(self, most=1000, words=""):
        super().__init__()
        self.most, self.words, Watching.sizes = most, words, []

    def forward(self, frames):
        Watching.sizes.append(len(frames))
        if len(frames) > self.most:
            raise RuntimeError(self.words)
        return {"values": frames.float().mean(dim=(2, 3))}


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "padded"), [(1, 1), (5, 8), (40, 48)])
def test_a_part_filled_batch_is_padded_to_less_than_twice_its_size(count, padded):
    step_of(Watching(), "cuda", rows=48, trace=False)([pictures(count)])
    assert [size for size in Watching.sizes if size != 2] == [padded]  # The checks take two rows.


@pytest.mark.parametrize(
    "words",
    [
        "CUDA out of memory",
        "GET was unable to find an engine to execute this computation",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_running_out_of_memory_shrinks_the_batch(device, words):
    step, frames = step_of(Watching(3, words), device, rows=256, trace=False), pictures(16)
    np.testing.assert_allclose(step([frames[:5], frames[5:]])["values"], frames.mean(axis=(1, 2)), rtol=1e-5)
    assert step.batch_rows == 2
    with pytest.raises(ReelcacheError, match="does not fit"):
        step_of(Watching(0, words), device)([frames])


@pytest.mark.gpu
def test_a_gpu_that_breaks_is_named():
    with pytest.raises(DeviceFault, match=r"cannot use cuda: CUDA error: unspecified launch failure\. See"):
        step_of(Watching(3, "CUDA error: unspecified launch failure\nMore advice"), "cuda")([pictures(8)])


def test_networks_run_without_torchscript(monkeypatch):
    monkeypatch.delattr(torch.jit, "trace")
    monkeypatch.delattr(torch.jit, "optimized_execution")
    step = step_of(with_a_huge_variance(), "cpu")
    assert_equals_plain(step, pictures(3))
    assert form_of(step, pictures(3)).name == "plain"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a compiler")
def test_a_compiled_network_gives_the_plain_numbers(real_device):
    step, frames = step_of(with_a_huge_variance(), real_device), pictures(4)
    with torch.no_grad():
        batch = torch.from_numpy(frames).to(real_device).movedim(-1, 1)
        assert step.forms.checked_compiled(batch).name == "compiled"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("compiler", "faster", "used"),
    [("right", True, True), ("right", False, False), ("wrong", True, False), ("missing", True, False)],
)
def test_a_long_job_is_compiled_where_that_works_and_is_right_and_faster(monkeypatch, compiler, faster, used):
    def compile(network, dynamic):
        return network if compiler == "right" else lambda batch: {"values": -network(batch)["values"]}

    monkeypatch.setattr(torch, "compile", None if compiler == "missing" else compile)
    monkeypatch.setattr(chooser.FormChooser, "_seconds", lambda _, form, batch: (form.name == "compiled") != faster)
    step, frames = step_of(with_a_huge_variance(), "cuda", rows=4), pictures(4)
    step([frames])
    assert form_of(step, frames).name != "compiled"
    monkeypatch.setattr(chooser, "COMPILE_AFTER_SECONDS", 0)
    step([frames])
    assert (form_of(step, frames).name == "compiled") == used
    assert_equals_plain(step, frames)


class BakesItsBatchSize(nn.Module):
    def forward(self, frames):
        return {"values": frames.float().mean(dim=(2, 3)) * len(frames) / frames.shape[0]}


def test_a_trace_that_gives_other_numbers_is_not_used(device):
    frames = pictures(4)
    np.testing.assert_allclose(
        step_of(BakesItsBatchSize(), device)([frames])["values"], frames.mean(axis=(1, 2)), rtol=1e-5
    )


class Pooling(nn.Module):
    """Ends as SigLIP does. With ``offset``, it takes the difference of two large numbers."""

    def __init__(self, offset):
        super().__init__()
        self.project, self.pool = nn.Linear(3, 16), nn.MultiheadAttention(16, 2, batch_first=True)
        self.offset = offset

    def forward(self, frames):
        tokens = self.project(frames.flatten(2).transpose(1, 2) / 255) + self.offset - self.offset
        return {"values": self.pool(tokens[:, :1], tokens, tokens)[0][:, 0]}


@pytest.mark.parametrize(
    ("native", "offset", "precision"), [(True, 0, "bfloat16"), (True, 1000, "float32"), (False, 0, "float32")]
)
def test_bfloat16_is_used_where_the_processor_has_it_and_the_numbers_hold(monkeypatch, native, offset, precision):
    monkeypatch.setattr(chooser, "cpu_has_bfloat16", lambda: native)
    torch.manual_seed(0)
    step, rows = step_of(Pooling(offset), "cpu", bfloat16=True), pictures(4)
    found = step([rows])["values"]
    assert step.precisions == {precision} and found.dtype == np.float32
    np.testing.assert_allclose(found, step([rows], plain=True)["values"], atol=0.01)


class Deep(nn.Module):
    """Twelve linear layers. The one at ``frail`` subtracts two large numbers, if a frame is ``bright``."""

    def __init__(self, frail, bright):
        super().__init__()
        self.layers, self.frail, self.bright = nn.ModuleList(nn.Linear(3, 3) for _ in range(12)), frail, bright

    def forward(self, frames):
        rows = frames.float().mean(dim=(2, 3)) / 255
        offset = 1000.0 * (rows.mean(dim=1, keepdim=True) >= self.bright)
        for number, layer in enumerate(self.layers):
            change = layer(rows)
            if number == self.frail:
                change = change + offset.to(change.dtype) - offset.to(change.dtype)
            rows = rows + change * (1 if number == self.frail else 0.05)
        return {"values": rows}


@pytest.mark.parametrize(
    ("frail", "bright", "precision", "warning"),
    [
        (0, 0, "bfloat16", ""),
        (0, 0.99, "bfloat16", "goes on with its first layers in float32"),
        (1, 0, "float32", "other numbers in bfloat16, so it runs in float32"),
        (1, 0.99, "float32", "goes on in float32"),
    ],
)
def test_bfloat16_spares_the_first_layers_before_it_is_given_up(monkeypatch, caplog, frail, bright, precision, warning):
    monkeypatch.setattr(chooser, "cpu_has_bfloat16", lambda: True)
    torch.manual_seed(0)
    step, white = step_of(Deep(frail, bright), "cpu", bfloat16=True), np.full((2, 8, 8, 3), 255, np.uint8)
    for rows in (pictures(4), white, white, white):
        np.testing.assert_allclose(step([rows])["values"], step([rows], plain=True)["values"], atol=0.02)
    assert form_of(step, white).precision == precision
    assert warning in caplog.text and bool(warning) == bool(caplog.text)
    assert not torch.is_autocast_enabled("cpu")


def test_a_batch_that_is_redone_in_float32_does_not_start_a_compilation(monkeypatch):
    monkeypatch.setattr(chooser, "cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr(chooser, "COMPILE_AFTER_SECONDS", 0)
    monkeypatch.setattr(chooser.FormChooser, "checked_compiled", lambda *_: pytest.fail("it compiled"))
    torch.manual_seed(0)
    step, white = step_of(Deep(0, 0.99), "cpu", bfloat16=True), np.full((4, 8, 8, 3), 255, np.uint8)
    step([pictures(4)])
    step([white])
    assert form_of(step, white).name == "late"


class Projecting(nn.Module):
    """Linear layers on rows of several shapes and layouts, one of them with no bias."""

    def __init__(self):
        super().__init__()
        self.cells, self.whole = nn.Linear(3, 16), nn.Linear(16, 5, bias=False)

    def forward(self, frames):
        cells = self.cells(frames.float().permute(0, 3, 2, 1) / 255).flatten(1, 2)
        return {"cells": cells, "first": self.whole(cells[:, 0]), "turned": self.whole(cells[:, :16].transpose(1, 2))}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("trace", [False, True])
@pytest.mark.parametrize("slow", [False, True])
def test_onednn_multiplies_where_mkl_is_slow_and_gives_the_same_numbers(monkeypatch, slow, trace):
    monkeypatch.setattr(onednn, "mkl_is_slow", lambda: slow)
    torch.manual_seed(0)
    network, rows = Projecting().requires_grad_(False), pictures(3)
    expected = network(torch.from_numpy(rows).movedim(-1, 1))
    step = step_of(network, "cpu", trace=trace)
    step([rows])
    with torch.profiler.profile() as profile:
        found = step([rows])
    assert form_of(step, rows).name == ("frozen" if trace else "plain")
    assert any("mkldnn" in event.name for event in profile.events()) == slow
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, atol=1e-5)
