"""The image backbones against their libraries' own pipelines, and the presets from end to end."""

import importlib
import shutil
import subprocess

import av
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from clips import tone, write_clip, write_fractal
from PIL import Image

from reelcache import ReelcacheError, extract_features, open_store
from reelcache.extract.binding import bind_features
from reelcache.extract.kinds.backbone import Preprocessing
from reelcache.extract.kinds.libraries.timm_models import Timm
from reelcache.extract.registry import PRESETS, Spec


def ffmpeg_frames(path, numbers, folder):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    chosen = "+".join(f"eq(n,{number})" for number in numbers)
    filters = f"select='{chosen}',scale=round(iw*sar):ih,format=rgb24"
    command = ["ffmpeg", "-v", "error", "-i", path, "-vf", filters, "-vsync", "0"]
    subprocess.run([*command, folder / "%03d.png"], check=True)
    return [Image.open(file) for file in sorted(folder.glob("*.png"))]


@pytest.fixture(params=["generated", "real"])
def clip(request, tmp_path):
    """A clip, and what a player shows of it every two seconds. The real one's pixels are not square."""
    if request.param == "real":
        path = request.getfixturevalue("real_data") / "msrvtt/videos/video7020.mp4"
    else:
        path = write_fractal(tmp_path / "fractal.mp4")
    with av.open(path) as container:
        rate, count = container.streams.video[0].average_rate, container.streams.video[0].frames
    return path, ffmpeg_frames(path, [n for second in range(0, 60, 2) if (n := int(second * rate)) < count], tmp_path)


def stored(path, spec, folder):
    assert not extract_features(path, folder / "store", f"f={spec}", device="cpu").failures
    return {key: torch.from_numpy(value) for key, value in open_store(folder / "store")["f"][path.stem].items()}


def assert_parallel(found, expected):
    assert found.shape == expected.shape
    assert torch.cosine_similarity(found.flatten(1).float(), expected.flatten(1)).min() >= 0.999


@torch.no_grad()
@pytest.mark.parametrize(
    ("kind", "name"), [("timm:resnet50.a1_in1k", "resnet50.a1_in1k"), ("irv2", "inception_resnet_v2.tf_in1k")]
)
def test_timm_features_equal_timms_own_pipeline_on_ffmpegs_frames(clip, tmp_path, kind, name):
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    maps = model.forward_features(torch.stack([transform(frame) for frame in clip[1]]))
    item = stored(clip[0], f"{kind},fps=0.5,output=maps", tmp_path)
    assert_parallel(item["values"], maps)
    assert_parallel(item["pooled"], model.forward_head(maps))


@torch.no_grad()
def test_hf_features_equal_transformers_own_pipeline(clip, tmp_path):
    transformers = pytest.importorskip("transformers")
    processor = transformers.AutoImageProcessor.from_pretrained("facebook/dinov2-small")
    output = transformers.AutoModel.from_pretrained("facebook/dinov2-small")(**processor(clip[1], return_tensors="pt"))
    item = stored(clip[0], "hf:facebook/dinov2-small,fps=0.5,output=maps,pool=both", tmp_path)
    patches = output.last_hidden_state[:, 1:]
    assert_parallel(item["pooled"][:, :384], output.pooler_output)
    assert_parallel(item["pooled"][:, 384:], patches.mean(dim=1))
    assert_parallel(item["values"].flatten(2).transpose(1, 2), patches)


@pytest.fixture
def picture(tmp_path):
    coarse = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)
    Image.fromarray(coarse).resize((400, 300), Image.Resampling.BICUBIC).save(tmp_path / "picture.png")
    return tmp_path / "picture.png"


def at_size(picture, short_side):
    """Our resizing is a level or two from Pillow's, which random weights can magnify past an exact comparison."""
    Image.open(picture).resize((short_side * 4 // 3, short_side)).save(picture)


@torch.no_grad()
@pytest.mark.filterwarnings("ignore")
def test_pretrainedmodels_features_equal_its_own_pipeline(picture, tmp_path):
    package = pytest.importorskip("pretrainedmodels")
    model = package.resnet18(pretrained=None).eval()
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    at_size(picture, 256)
    image = importlib.import_module("pretrainedmodels.utils").TransformImage(
        package.pretrained_settings["resnet18"]["imagenet"]
    )(Image.open(picture))
    item = stored(picture, f"pretrainedmodels:resnet18,weights={tmp_path / 'weights.pth'}", tmp_path)
    torch.testing.assert_close(item["values"], model.features(image[None]).mean(dim=(2, 3)), rtol=1e-3, atol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("name", ["resnet10t", "test_vit"])
def test_local_weights_are_used_and_identified_by_content(picture, tmp_path, name):
    model = timm.create_model(name, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    at_size(picture, transform.transforms[0].size)
    safetensors.torch.save_file(model.state_dict(), weights := tmp_path / "mine.safetensors")
    item = stored(picture, f"timm:{name},weights={weights}", tmp_path)
    torch.testing.assert_close(item["values"], model(transform(Image.open(picture))[None]), rtol=1e-3, atol=1e-3)
    assert str(tmp_path) not in str(open_store(tmp_path / "store")["f"].provenance.to_json())
    stored(picture, f"timm:{name},weights={weights.rename(tmp_path / 'moved.safetensors')}", tmp_path)
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), weights)
    with pytest.raises(ReelcacheError, match="weights"):
        stored(picture, f"timm:{name},weights={weights}", tmp_path)
    with pytest.raises(ReelcacheError, match="not a checkpoint of this network"):
        stored(picture, f"timm:{name},weights={weights}", tmp_path / "other")
    assert not (tmp_path / "other" / "store").exists() or not open_store(tmp_path / "other" / "store").features


IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "crop": (224, 224)}
PAPERS_MODELS = {
    "inception_resnet_v2.tf_in1k": (
        Preprocessing(resize=333, crop=(299, 299), interpolation="bicubic", mean=(0.5,) * 3, std=(0.5,) * 3),
        "apache-2.0",
    ),
    "resnext101_64x4d.tv_in1k": (Preprocessing(resize=256, interpolation="bilinear", **IMAGENET), "bsd-3-clause"),
    "resnet101.tv_in1k": (Preprocessing(resize=256, interpolation="bilinear", **IMAGENET), "bsd-3-clause"),
    "resnet50.a1_in1k": (Preprocessing(resize=235, interpolation="bicubic", **IMAGENET), "apache-2.0"),
}


@pytest.mark.parametrize("model", PAPERS_MODELS)
def test_the_papers_models_are_fed_as_in_released_stores(model):
    for _ in ("asking timm", "remembered"):
        extractor = Timm(model=model)
        assert PAPERS_MODELS[model] == (extractor.preprocessing(), extractor.origin().licence)
        assert extractor.origin().hub_repo == f"timm/{model}"


def test_a_features_values_do_not_depend_on_its_company(tmp_path):
    write_clip(clip := tmp_path / "a.mp4", sound=tone(2))
    spec = "timm:test_resnet,weights=random,keyframes=3"
    alone = stored(clip, spec, tmp_path)
    others = ["mfcc", "g=timm:test_resnet,weights=random,fps=7,size=48"]
    extract_features(clip, tmp_path / "together", [*others, f"f={spec}"], device="cpu")
    np.testing.assert_array_equal(open_store(tmp_path / "together")["f"]["a"]["values"], alone["values"])


COUNT_DECODING = """
import av, os
real_open = av.open
def counting_open(*arguments, **options):
    with open(os.environ["OPENS_LOG"], "a") as log: log.write("open\\n")
    return real_open(*arguments, **options)
av.open = counting_open
"""

SHAPES = {
    "cmg-msrvtt": {"irv2": (4, 1536), "c3d": (1, 4096), "mfcc": (1, 78), "resnet101": (4, 2048, 8, 8)},
    "cmg-msvd": {"resnext": (32, 2048), "eco": (1, 1536), "resnet101": (4, 2048, 8, 8)},
    "rescap": {"resnet50": (4, 2048)},
}


@pytest.mark.parametrize("preset", SHAPES)
def test_a_preset_gives_every_member_from_one_opening_of_the_file(tmp_path, monkeypatch, preset, real_device):
    (tmp_path / "sitecustomize.py").write_text(COUNT_DECODING)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("OPENS_LOG", str(log := tmp_path / "opens"))
    monkeypatch.setattr("reelcache.extract.backends.probe._probe", lambda *_: False)  # It costs more than the clip.
    write_clip(tmp_path / "a.mp4", range(20), sound=tone(0.8))
    smaller = ["reltr,size=96"] * ("reltr" in PRESETS[preset])
    weights = {name: "random" for name in PRESETS[preset] if name != "mfcc"}
    summary = extract_features(
        tmp_path / "a.mp4", tmp_path / "s", smaller, preset=preset, weights=weights, device=real_device, workers=1
    )
    store = open_store(tmp_path / "s")
    assert (summary.failures, store.features) == ({}, sorted(PRESETS[preset]))
    assert {name: store[name]["a"]["values"].shape for name in SHAPES[preset]} == SHAPES[preset]
    assert log.read_text() == "open\n"
    if smaller:
        np.testing.assert_array_equal(store["reltr"]["a"]["times"], store["resnet101"]["a"]["times"])


FINGERPRINTS = {
    "irv2": "8b721015db044d0d",
    "resnext": "1484fa67201425c7",
    "resnet101": "93db40721b62ad37",
    "resnet50": "a606f4ef9accaf1e",
    "c3d": "43dcbcfdf9c2893a",
    "eco": "870ecf6024406c7e",
    "mfcc": "2b9e5bdf94491a94",
    "category": "0ad9d060a28570b1",
    "reltr": "24825e26355a6966",
    "detr": "13c9b05db8dbc0c0",
}


@pytest.mark.parametrize(("kind", "fingerprint"), FINGERPRINTS.items())
def test_released_fingerprints_never_change(kind, fingerprint):
    """A change here would stop users' stores from being extended, and their runs from captioning."""
    spec = Spec.parse(kind if kind == "mfcc" else f"{kind},weights=random")
    assert bind_features([spec], reader="pyav", stored={})[0].provenance.fingerprint == fingerprint
