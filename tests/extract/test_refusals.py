"""A network is right or refused before its name is claimed, and a store with wrong numbers is told so."""

import argparse
import io
import pickle
import struct
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
import torchvision

from reelcache import Extractor, Frames, ReelcacheError, extract_features
from reelcache.cache_schema.store import create_store
from reelcache.extract.binding import bind_features
from reelcache.extract.registry import Spec
from reelcache.extract.weights import read_checkpoint

pytest.importorskip("transformers")

import tiny_encoders as tiny
from encoder_checks import assert_equal_to_library, stored, write_pictures

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_refused(folder, spec, reason):
    write_pictures(folder / "media")
    with pytest.raises(ReelcacheError, match=reason) as refusal:
        extract_features(folder / "media", folder / "store", f"f={spec}", device="cpu")
    assert "\n" not in str(refusal.value)
    assert not create_store(folder / "store").features


@pytest.mark.parametrize(
    ("change", "reason"),
    [(torch.nn.functional.dropout, "other numbers each time"), (lambda rows: rows + rows.mean(dim=0), "in the batch")],
)
def test_a_users_network_must_be_repeatable_and_keep_rows_apart(tmp_path, monkeypatch, change, reason):
    class Own(Extractor):
        def input(self):
            return Frames(fps=1, size=(8, 8))

        def forward(self, frames):
            return {"values": change(frames.flatten(1).float())}

    monkeypatch.setattr("reelcache.extract.registry.kinds", lambda: {"own": Own})
    monkeypatch.setattr("reelcache.extract.registry.import_class", lambda target: target)
    assert_refused(tmp_path, "own", reason)


@pytest.mark.parametrize(
    ("family", "processor", "options", "reason"),
    [
        ("vit", {}, "pool=joint", "shares no embedding with text"),
        ("vit", {}, "layer=3", "layer=3 must be from -3 to 2"),
        ("vit", {"do_resize": False}, "", "its own processor gives pictures of shape"),
        ("poolformer", {"size": {"height": 64, "width": 64}}, "", "pixels that differ"),
        ("levit", {}, "size=96", "is refused: RuntimeError"),
        ("xclip", {}, "frames=8", "clips of 4 frames only"),
        ("whisper", {}, "window_seconds=40", "more than the 30"),
        ("audio-spectrogram-transformer", {}, "fps=1", "not in the order of time"),
    ],
)
def test_what_a_model_cannot_do_is_refused_in_a_line(tmp_path, family, processor, options, reason):
    tiny.save_tiny(family, tmp_path / "model", processor=processor)
    assert_refused(tmp_path, f"hf:{tmp_path / 'model'},{options}", reason)


def test_missing_weights_and_a_missing_tokenizer_are_not_made_up(tmp_path):
    model, *_ = tiny.save_tiny("vit", tmp_path / "model")
    model.save_pretrained(
        tmp_path / "model", state_dict={k: v for k, v in model.state_dict().items() if "cls" not in k}
    )
    assert_refused(tmp_path, f"hf:{tmp_path / 'model'}", "lack embeddings.cls_token")
    tiny.save_tiny("bert", tmp_path / "bert")[0].save_pretrained(tmp_path / "bare")
    with pytest.raises(ReelcacheError, match="has no tokenizer"):
        Spec.parse(f"text:{tmp_path / 'bare'}").extractor().prepare(["a dog"])


def bound(spec, stored=None):
    return bind_features([Spec.parse(spec) if isinstance(spec, str) else spec], reader="pyav", stored=stored or {})[0]


@pytest.mark.parametrize(
    ("family", "reason"), [("vit_mae", "at random"), ("levit", "resized"), ("ijepa", "class token")]
)
def test_a_feature_that_was_stored_wrongly_is_told_how_to_redo_it(tmp_path, family, reason):
    tiny.save_tiny(family, tmp_path)
    now = bound(f"f=hf:{tmp_path}").provenance
    before = replace(now, identity={key: value for key, value in now.identity.items() if key != "corrected"})
    with pytest.raises(ReelcacheError, match=f"'f' are wrong.*{reason}.*reelcache remove STORE --feature f"):
        bound(f"f=hf:{tmp_path}", {"f": before})


@torch.no_grad()
def test_timms_checkpoint_filter_is_applied(tmp_path):
    """The first Swin checkpoints have each downsampling in the stage before, and another name for the head."""
    from reelcache.extract.kinds.libraries.timm_checkpoints import load_weights

    name, options = "swin_tiny_patch4_window7_224", {"embed_dim": 12, "depths": (1, 1), "num_heads": (1, 2)}
    state = tiny.stirred(timm.create_model(name, **options)).state_dict()
    older = {key.replace("layers.1.down", "layers.0.down").replace("head.fc", "head"): state[key] for key in state}
    torch.save({"model": older}, tmp_path / "w.pth")
    load_weights(model := timm.create_model(name, **options), name, str(tmp_path / "w.pth"), with_head=False)
    torch.testing.assert_close(model.state_dict(), state)


def test_the_format_from_before_zip_files_loads_whole_and_runs_no_code(tmp_path):
    whole, path = torch.arange(12.0).reshape(3, 4), str(tmp_path / "w.pth")
    state = {"view": whole[1:].T, "own": torch.nn.Parameter(whole), "count": torch.tensor(3), "none": torch.empty(0)}
    torch.save({"model": state, "args": argparse.Namespace(lr=1)}, path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_checkpoint(path)["model"], state)
    Path(path).write_bytes(Path(path).read_bytes()[:-3])
    torch.save({"call": print}, tmp_path / "code.pth", _use_new_zipfile_serialization=False)
    for bad in (path, str(tmp_path / "code.pth")):
        with pytest.raises(ReelcacheError, match="not a checkpoint of plain tensors"):
            read_checkpoint(bad)


def save_as_tar(state, path):
    def dumped(value):
        return pickle.dumps(value, 2)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return str(id(value)) if torch.is_tensor(value) else None

    tensors = [value for value in state.values() if torch.is_tensor(value)]
    members = dict.fromkeys(["storages", "tensors"], dumped(len(tensors)))
    for number, one in enumerate(tensors):
        members["storages"] += dumped((number, "cpu", torch.FloatStorage)) + struct.pack("<q", one.numel())
        members["storages"] += one.numpy().tobytes()
        members["tensors"] += dumped((id(one), number, torch.FloatTensor))
        members["tensors"] += struct.pack(f"<{2 * one.dim() + 2}q", one.dim(), *one.shape, *one.stride(), 0)
    members["storages"] += dumped([])
    Pickler(body := io.BytesIO(), 2).dump(state)
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in (members | {"pickle": body.getvalue()}).items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return str(path)


def test_torchs_first_format_is_read_without_running_its_code(tmp_path):
    path = save_as_tar({"weight": torch.rand(2, 3, 4), "bias": torch.rand(5)}, tmp_path / "old.pth")
    torch.testing.assert_close(read_checkpoint(path), torch.load(path, weights_only=False))
    with pytest.raises(ReelcacheError, match="not a checkpoint of plain tensors"):
        read_checkpoint(save_as_tar({"weight": Path.cwd}, tmp_path / "code.pth"))


@torch.no_grad()
def test_pretrainedmodels_takes_files_with_torchvisions_keys(tmp_path):
    package = pytest.importorskip("pretrainedmodels.utils")
    torch.manual_seed(0)
    model = torchvision.models.squeezenet1_1().eval()
    torch.save(model.state_dict(), tmp_path / "w.pth")
    transform = package.TransformImage(
        pytest.importorskip("pretrainedmodels").pretrained_settings["squeezenet1_1"]["imagenet"]
    )
    pixels = torch.stack([transform(picture) for picture in write_pictures(tmp_path / "media")])
    found = stored(tmp_path / "media", f"pretrainedmodels:squeezenet1_1,weights={tmp_path / 'w.pth'},output=maps")
    assert_equal_to_library(found["values"], model.features(pixels))
    assert_equal_to_library(found["pooled"], model(pixels))
