"""The encoders of transformers, timm and torchvision against their libraries' own pipelines."""

import json

import numpy as np
import pytest
import soundfile
import torch
import torchvision
from clips import read_one, write_clip

from reelcache import Frames, ReelcacheError, extract_features, open_store
from reelcache.extract.binding import bind_features, spec_of
from reelcache.extract.registry import PRESETS, Spec

transformers = pytest.importorskip("transformers")

import tiny_encoders as tiny  # noqa: E402
from encoder_checks import (  # noqa: E402
    assert_equal_to_library,
    check_timm,
    check_transformers,
    stored,
    write_captions,
    write_pictures,
    write_videos,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("clip", {"pool": "joint"}),
        ("clip", {"text": True}),
        ("siglip", {"text": True}),
        ("vit_mae", {}),
        ("levit", {}),
        ("ijepa", {}),
        ("poolformer", {}),
        ("dinov2_with_registers", {"pool": "mean", "layer": 1}),
        ("xclip", {"pool": "joint"}),
        ("videomae", {}),
        ("timesformer", {"pool": "mean", "layer": -2}),
        ("wav2vec2", {"pool": "mean", "layer": 1}),
        ("audio-spectrogram-transformer", {"pool": "mean"}),
        ("clap", {"pool": "joint"}),
        ("t5", {}),
    ],
    ids=str,
)
def test_a_family_equals_its_library(tmp_path, family, options):
    check_transformers(family, tmp_path, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["vit_mae", "vjepa2", "whisper", "bert"])
def test_a_family_equals_its_library_on_a_gpu(tmp_path, family):
    check_transformers(family, tmp_path, device="cuda")


@pytest.mark.parametrize("options", ["layer=1", "output=maps,map_dtype=float32"])
def test_timms_inner_layers_and_maps(tmp_path, options):
    check_timm("test_vit", tmp_path, options)


def test_a_timm_tower_gives_its_joint_embedding_and_a_classifier_does_not(tmp_path):
    import timm

    torch.manual_seed(0)
    model = tiny.stirred(timm.create_model("vit_xsmall_patch16_clip_224.tinyclip_yfcc15m", depth=1))
    timm.models.save_for_hf(model, tmp_path / "tower", model_args={"depth": 1}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(torch.stack([transform(picture) for picture in write_pictures(tmp_path / "media")])).detach()
    assert_equal_to_library(stored(tmp_path / "media", f"timm:{tmp_path / 'tower'},pool=joint")["values"], expected)
    for name, reason in [("laion2b_ft_in1k", "shares no embedding"), ("openai", "quickgelu")]:
        with pytest.raises(ReelcacheError, match=reason):
            stored(tmp_path / "media", f"timm:vit_base_patch32_clip_224.{name},pool=joint,weights=random")


@torch.no_grad()
def test_torchvision_equals_its_own_pipeline(tmp_path):
    torch.manual_seed(0)
    model = tiny.stirred(torchvision.models.video.mc3_18())
    torch.save(model.state_dict(), tmp_path / "w.pth")
    model.fc, transform = torch.nn.Identity(), torchvision.models.video.MC3_18_Weights.DEFAULT.transforms()
    clips = [transform(torch.from_numpy(frames).movedim(-1, 1)) for frames in write_videos(tmp_path / "media", 2)]
    found = stored(tmp_path / "media", f"torchvision:mc3_18,frames=2,weights={tmp_path / 'w.pth'}")
    assert_equal_to_library(found["values"], model(torch.stack(clips)))


def test_a_video_model_slides_along_the_video_at_a_rate(tmp_path):
    model, processor, _ = tiny.save_tiny("videomae", tmp_path / "model")
    frames = read_one(clip := write_clip(tmp_path / "a.mp4", range(0, 1000, 20)), Frames(fps=5)).data
    found = stored(clip, f"hf:{tmp_path / 'model'},fps=5,stride=3")
    assert found["times"].tolist() == [0, 0.6, 1.2]
    expected = [tiny.of_video(model, processor, frames[start : start + 4], "mean") for start in (0, 3, 6)]
    assert_equal_to_library(found["values"], torch.cat(expected))


@torch.no_grad()
def test_long_sound_is_heard_to_its_end_and_can_have_rows_at_a_rate(tmp_path):
    model, processor, _ = tiny.save_tiny("whisper", tmp_path / "model")
    sound = (np.sin(np.arange(32.5 * 16_000) ** 1.2 / 40) / 2).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", sound, 16_000, "FLOAT")
    features = processor([sound[:480_000], sound[480_000:]], sampling_rate=16_000, return_tensors="pt")
    tokens = model.encoder(**features).last_hidden_state.flatten(0, 1)[: int(32.5 * 50)]
    for option, seconds in (("", 30), (",fps=1", 1)):
        found = stored(tmp_path / "a.wav", f"hf:{tmp_path / 'model'}{option}")
        assert found["times"].tolist() == list(range(0, 33, seconds))
        assert_equal_to_library(found["values"], torch.stack([part.mean(dim=0) for part in tokens.split(50 * seconds)]))


@torch.no_grad()
@pytest.mark.parametrize(("size", "option", "grid"), [((32, 96), "", (2, 6)), ((64, 64), ",size=96", (6, 6))])
def test_maps_follow_the_shape_of_the_input(tmp_path, size, option, grid):
    sizes = {"config": {"image_size": size}, "processor": {"size": dict(zip(("height", "width"), size, strict=True))}}
    model, processor, _ = tiny.save_tiny("vit", tmp_path / "model", **sizes)
    fed = {"height": 16 * grid[0], "width": 16 * grid[1]}
    pixels = processor(write_pictures(tmp_path / "media"), size=fed, return_tensors="pt")
    tokens = model(**pixels, interpolate_pos_encoding=bool(option)).last_hidden_state[:, 1:]
    found = stored(tmp_path / "media", f"hf:{tmp_path / 'model'},output=maps{option}")
    assert_equal_to_library(found["values"], tokens.mT.unflatten(2, grid))


@torch.no_grad()
@pytest.mark.parametrize("pooling", [{"pooling_mode_cls_token": True}, {"pooling_mode": "lasttoken"}])
def test_a_sentence_encoder_is_pooled_as_its_files_say(tmp_path, pooling):
    model, _, tokenizer = tiny.save_tiny("bert", folder := tmp_path / "model")
    steps = [
        {"type": f"models.{name}", "path": f"{at}_{name}"}
        for at, name in enumerate(["Transformer", "Pooling", "Normalize"])
    ]
    (folder / "modules.json").write_text(json.dumps(steps))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    found = stored(tmp_path / "media", f"hf:{folder}", captions=write_captions(tmp_path / "media"))["values"]
    hidden = model(**tokenizer("a dog", return_tensors="pt")).last_hidden_state[0, -("pooling_mode" in pooling)]
    torch.testing.assert_close(torch.from_numpy(found[0]), hidden / hidden.norm(), atol=1e-5, rtol=0)
    (folder / "modules.json").write_text(json.dumps([*steps, {"type": "models.Dense", "path": "3_Dense"}]))
    with pytest.raises(ReelcacheError, match="Dense"):
        stored(tmp_path / "media", f"text:{folder}", captions=tmp_path / "captions.csv")


def test_a_folder_counts_by_its_content_with_shards_and_a_combined_processor(tmp_path):
    model, images, tokenizer = tiny.save_tiny("clip", first := tmp_path / "here" / "clip", max_shard_size="50KB")
    (first / "preprocessor_config.json").unlink()
    transformers.CLIPProcessor(image_processor=images, tokenizer=tokenizer).save_pretrained(first)
    pictures = write_pictures(tmp_path / "media")
    extract_features(tmp_path / "media", tmp_path / "store", f"f=hf:{first}", device="cpu", workers=1)
    feature = open_store(tmp_path / "store")["f"]
    expected = torch.cat([tiny.of_image(model, images, picture, "model") for picture in pictures])
    assert_equal_to_library(np.concatenate([feature[id]["values"] for id in feature]), expected)
    assert spec_of("f", feature.provenance, None).options["weights"] == str(first)
    moved = first.rename(tmp_path / "clip")
    assert extract_features(tmp_path / "media", tmp_path / "store", f"f=hf:{moved}").due == {"f": 0}
    last = max(moved.glob("model-*.safetensors"))
    last.write_bytes(last.read_bytes()[:-1] + b"\1")
    with pytest.raises(ReelcacheError, match=r"identity\.weights"):
        extract_features(tmp_path / "media", tmp_path / "store", f"f=hf:{moved}")


def test_the_modern_presets_options_run_together(tmp_path):
    """Tiny models stand in for the three encoders, and the transcript has its own test."""
    families, specs = {"look": "siglip", "motion": "xclip", "sound": "whisper"}, []
    for spec in map(Spec.parse, PRESETS["modern"][:3]):
        tiny.save_tiny(families[spec.name], tmp_path / spec.name)
        specs.append(f"{spec},weights={tmp_path / spec.name}")
    write_clip(tmp_path / "a.mp4", range(75), sound=np.sin(np.arange(47_000, dtype=np.float32)))
    assert not extract_features(tmp_path / "a.mp4", tmp_path / "store", specs, device="cpu").failures
    store = open_store(tmp_path / "store")
    assert [store[name]["a"]["times"].tolist() for name in families] == [[0, 1, 2]] * 3


def test_an_image_feature_that_crops_nothing_keeps_its_released_fingerprint(tmp_path):
    tiny.save_tiny("vit", tmp_path)
    (feature,) = bind_features([Spec.parse(f"f=hf:{tmp_path},weights=random")], reader="pyav", stored={})
    assert not {"layer", "floor_crop"} & {*feature.provenance.settings, *feature.provenance.identity["input"]}
    assert feature.provenance.identity.keys() == {"version", "reader", "input", "weights", "normalise"}
