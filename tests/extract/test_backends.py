"""The fast forms of the networks against the plain ones."""

import logging
import os
import shutil
import sys
from dataclasses import dataclass

import filelock
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from reelcache.cache_schema.provenance import Provenance
from reelcache.devices import DeviceFault
from reelcache.errors import ReelcacheError
from reelcache.extract.backends import chooser, forms
from reelcache.extract.backends.builders import InductorBuilder, OpenVinoBuilder
from reelcache.extract.backends.forms import Form, half_copy
from reelcache.extract.backends.step import SPOT_CHECK_EVERY_BATCHES, BatchStep
from reelcache.extract.binding import BoundExtractor, bind_features
from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Frames, Windows
from reelcache.extract.networks.hf.text import TextNetwork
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


def built_in_step(spec, device="cpu", **options):
    (feature,) = bind_features([Spec.parse(f"{spec},weights=random")], reader="pyav", stored={})
    return feature, BatchStep(feature, torch.device(device), **options)


def long_job():
    return float("inf")


@pytest.fixture(autouse=True)
def stopwatch(monkeypatch):
    """No test depends on a real time. Any form is faster than the one it is timed against, until a test says not."""
    seconds = [1, 2]
    monkeypatch.setattr(chooser, "best_seconds", lambda *_: seconds)
    return seconds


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
    feature, step = built_in_step(spec, device, work_left=long_job if device == "cpu" else lambda: 0)
    wanted, step.batch_rows = feature.input, 3
    length = wanted.length if isinstance(wanted, Windows) else 1
    rows = pictures(3 * length, *(wanted.crop or wanted.size or (240, 320)))
    rows = rows.reshape(3, length, *rows.shape[1:]) if length > 1 else rows
    step([rows])
    fast = step([rows[:1], rows[1:]])
    assert step.precisions == {"float16" if device == "cuda" else "float32"}
    assert form_of(step, rows).name == ("eager" if device == "cuda" else "OpenVINO")
    plain = step([rows], plain=True)
    for key, values in plain.items():
        cosines = torch.cosine_similarity(*(torch.from_numpy(side).flatten(1).double() for side in (fast[key], values)))
        assert cosines.min() >= 0.999, key


def test_a_text_of_as_many_tokens_as_a_head_is_wide_gets_a_fast_form(tmp_path):
    """SigLIP's text side is of this kind."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.SiglipTextConfig(**sizes, vocab_size=50, max_position_embeddings=16)
    network = TextNetwork(transformers.SiglipTextModel(config).eval(), pooling="joint", unit=False, layer=None)
    batch, plain = {"input_ids": torch.arange(32).view(2, 16)}, Form("eager", "float32", network.requires_grad_(False))
    OpenVinoBuilder(network, 1).build(plain, batch, tmp_path)
    fast = OpenVinoBuilder(network, 1).load(plain, batch, tmp_path)
    torch.testing.assert_close(fast(batch)["values"], plain(batch)["values"], atol=1e-4, rtol=1e-4)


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


def test_batch_norms_stay_in_float32():
    convolution, norm, _ = half_copy(with_a_huge_variance())
    assert convolution.weight.dtype == torch.float16 and norm.running_var.tolist() == [1e5] * 4


@pytest.mark.gpu
def test_a_weight_beyond_float16_keeps_the_network_out_of_it():
    step = step_of(Pooled(constant_convolution(1e5), nn.Hardtanh(0, 1e9)), "cuda")
    assert_equals_plain(step, pictures(2))
    assert step.precisions == {"bfloat16", "float32"}


class WrongIn(nn.Module):
    def __init__(self, precisions):
        super().__init__()
        self.layer, self.precisions = nn.Linear(3, 64), precisions

    def forward(self, frames):
        values = self.layer(frames.float().mean(dim=(2, 3)).to(self.layer.weight.dtype))
        in_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
        precision = "tf32" if in_tf32 else str(values.dtype).removeprefix("torch.")
        return {"values": -values if precision in self.precisions else values}


@pytest.mark.gpu
@pytest.mark.parametrize("failing", range(4))
def test_a_gpu_takes_the_fastest_precision_that_gives_the_right_numbers(failing):
    ladder = ["float16", "bfloat16", "tf32", "float32"]
    step, frames = step_of(WrongIn(ladder[:failing]), "cuda"), pictures(4)
    found = step([frames])["values"]
    assert step.precisions == {ladder[failing]}
    plain = step([frames], plain=True)["values"]
    assert np.linalg.norm(found - plain) < 0.01 * np.linalg.norm(plain)


@pytest.mark.gpu
def test_a_precision_that_the_hardware_only_emulates_is_passed_over(monkeypatch):
    monkeypatch.setattr(chooser, "_CLEARLY_SLOWER", 1.5)
    monkeypatch.setattr(chooser, "best_seconds", lambda forms, *_: [1 if forms[0].precision == "tf32" else 9, 2])
    step = step_of(WrongIn([]), "cuda")
    step([pictures(4)])
    assert step.precisions == {"tf32"}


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
    assert step.precisions == {"bfloat16"}


@pytest.mark.gpu
@pytest.mark.parametrize("good_batches", [1, 2 * SPOT_CHECK_EVERY_BATCHES])
def test_a_spot_check_ends_half_precision_when_it_goes_wrong_later(caplog, good_batches):
    step, white = step_of(WrongInHalf(200), "cuda"), np.full((4, 8, 8, 3), 255, np.uint8)
    for _ in range(good_batches):
        step([pictures(4)])
    assert step.precisions == {"float16"}
    assert [step([white])["values"].min() for _ in range(2)] == [255, 255]
    assert step.precisions == {"float16", "float32", "bfloat16"}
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


def test_networks_run_where_nothing_can_be_built(monkeypatch):
    monkeypatch.delattr(torch.export, "export")
    step = step_of(with_a_huge_variance(), "cpu", work_left=long_job)
    for _ in range(2):
        assert_equals_plain(step, pictures(4))
    assert form_of(step, pictures(4)) is step.forms.plain


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a compiler")
@torch.no_grad()
def test_a_compiled_network_is_kept_and_gives_the_plain_numbers(real_device, tmp_path):
    plain = Form("eager", "float32", with_a_huge_variance().to(real_device))
    batch = torch.from_numpy(pictures(4)).to(real_device).movedim(-1, 1)
    InductorBuilder().build(plain, batch, tmp_path)
    torch.compiler.reset()
    form = InductorBuilder().load(plain, batch, tmp_path)
    assert form.name == "compiled" and (tmp_path / "kernels").stat().st_size
    torch.testing.assert_close(form(batch), plain(batch), rtol=1e-3, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("compiler", "faster", "used"),
    [("right", True, True), ("right", False, False), ("wrong", True, False), ("missing", True, False)],
)
def test_a_long_job_is_compiled_where_that_works_and_is_right_and_faster(
    monkeypatch, stopwatch, compiler, faster, used
):
    def compile(network, dynamic):
        return network if compiler == "right" else lambda batch: {"values": -network(batch)["values"]}

    monkeypatch.setattr(torch, "compile", None if compiler == "missing" else compile)
    work_left = [0]
    step, frames = step_of(with_a_huge_variance(), "cuda", rows=4, work_left=lambda: work_left[0]), pictures(4)
    step([frames])
    assert form_of(step, frames).name != "compiled"
    work_left[0], stopwatch[0] = long_job(), 1 if faster else 3
    step([frames])
    assert (form_of(step, frames).name == "compiled") == used
    assert form_of(step, frames[:2]).name == "eager"
    assert_equals_plain(step, frames)


class BakesItsBatchSize(nn.Module):
    def forward(self, frames):
        return {"values": frames.float().mean(dim=(2, 3)) * len(frames) / frames.shape[0]}


def test_an_export_that_would_hold_for_one_batch_size_is_not_used(device, capfd):
    step = step_of(BakesItsBatchSize(), device, rows=64 if device == "cpu" else 4, work_left=long_job)
    for frames in (pictures(4), pictures(4), pictures(3)):
        np.testing.assert_allclose(step([frames])["values"], frames.mean(axis=(1, 2)), rtol=1e-5)
    assert capfd.readouterr() == ("", "")


class Masked(nn.Module):
    def forward(self, batch):
        return {"sum": (batch["rows"] * batch["mask"][..., None]).sum(dim=1), "count": batch["mask"].sum(dim=1)}


def test_a_built_form_takes_and_gives_several_tensors():
    random = np.random.default_rng(0)
    rows = {"rows": random.normal(size=(4, 5, 6)).astype(np.float32), "mask": random.integers(2, size=(4, 5))}
    step = step_of(Masked(), "cpu", work_left=long_job)
    plain, fast = step([rows]), step([rows])
    assert step.forms.form_for({key: torch.from_numpy(rows[key]) for key in rows}, pixels=False).name == "OpenVINO"
    np.testing.assert_allclose(fast["sum"], plain["sum"], atol=1e-6)
    np.testing.assert_array_equal(fast["count"], plain["count"], strict=True)


@pytest.fixture
def builds(monkeypatch):
    """Counts the builds, and runs a job of a small built-in network as a new command would."""

    def job(**options):
        _, step = built_in_step("timm:test_resnet,size=32", **{"work_left": long_job} | options)
        frames = pictures(step.batch_rows, 32, 32)
        plain = step([frames])["values"]
        np.testing.assert_allclose(step([frames])["values"], plain, atol=1e-4)
        return form_of(step, frames).name

    def counting(*arguments):
        job.count += 1
        return build(*arguments)

    job.count, build = 0, OpenVinoBuilder.build
    monkeypatch.setattr(OpenVinoBuilder, "build", counting)
    return job


def test_a_short_job_builds_nothing(builds):
    assert builds(work_left=lambda: 0.1) == "eager" and builds.count == 0


def test_a_form_is_built_once_for_all_commands_and_again_if_it_is_damaged(builds, empty_cache):
    assert [builds(), builds()] == ["OpenVINO"] * 2 and builds.count == 1
    (weights,) = empty_cache.glob("forms/*/network.bin")
    size = weights.stat().st_size
    weights.unlink()
    weights.write_bytes(bytes(size))
    assert [builds(), builds()] == ["OpenVINO"] * 2 and builds.count == 2


def test_a_form_that_proved_slower_is_neither_used_nor_built_again(builds, stopwatch, empty_cache):
    stopwatch[0] = 3
    assert [builds(), builds()] == ["eager"] * 2 and builds.count == 1
    assert not list(empty_cache.rglob("network.bin"))


def test_a_worker_goes_on_while_another_builds_and_old_forms_are_cleared(builds, empty_cache):
    builds()
    (folder,) = (path for path in empty_cache.glob("forms/*") if path.is_dir())
    os.utime(old := folder.rename(folder.with_name("old")), (0, 0))
    with filelock.FileLock(folder.with_suffix(".lock")):
        assert builds() == "eager" and builds.count == 1
    assert builds() == "OpenVINO" and not old.exists()


def test_a_cache_that_cannot_be_written_costs_no_speed_within_a_job(builds, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("REELCACHE_CACHE", str(tmp_path / "file" / "cache"))
    assert builds() == "OpenVINO"


def test_a_users_network_is_never_kept_as_its_code_may_change(empty_cache):
    step = step_of(with_a_huge_variance(), "cpu", work_left=long_job)
    step([pictures(4)])
    assert form_of(step, pictures(4)).name == "OpenVINO" and not list(empty_cache.iterdir())


def test_openvino_sends_no_telemetry():
    step_of(with_a_huge_variance(), "cpu", work_left=long_job)([pictures(4)])
    reporters = [module.tm for name, module in sys.modules.items() if "openvino." in name and hasattr(module, "tm")]
    assert {reporter.__name__ for reporter in reporters} == {"openvino.tools.ovc.telemetry_stub"}
    assert sys.modules["openvino_telemetry"] is None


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
    monkeypatch.setattr(forms, "cpu_has_bfloat16", lambda: native)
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


@pytest.mark.parametrize(("bright", "message"), [(0, "so it runs in float32"), (0.99, "goes on in a more exact form")])
def test_bfloat16_is_given_up_with_a_word_where_it_fails(monkeypatch, caplog, bright, message):
    monkeypatch.setattr(forms, "cpu_has_bfloat16", lambda: True)
    caplog.set_level(logging.INFO, "reelcache")
    torch.manual_seed(0)
    step, white = step_of(Deep(1, bright), "cpu", bfloat16=True), np.full((2, 8, 8, 3), 255, np.uint8)
    for rows in (pictures(4), white, white, white):
        np.testing.assert_allclose(step([rows])["values"], step([rows], plain=True)["values"], atol=0.02)
    assert form_of(step, white).precision == "float32" and message in caplog.text
    assert not torch.is_autocast_enabled("cpu")


def test_a_job_in_bfloat16_gets_its_built_form_in_bfloat16(monkeypatch):
    monkeypatch.setattr(forms, "cpu_has_bfloat16", lambda: True)
    torch.manual_seed(0)
    step, rows = step_of(Pooling(0), "cpu", bfloat16=True, work_left=long_job), pictures(4)
    step([rows])
    np.testing.assert_allclose(step([rows])["values"], step([rows], plain=True)["values"], atol=0.01)
    assert (form_of(step, rows).name, form_of(step, rows).precision) == ("OpenVINO", "bfloat16")
