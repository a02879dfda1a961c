"""Extracts two unlike inputs with a model, and compares the stored vectors with those of the model's own library."""

import functools
import tempfile

import numpy as np
import soundfile
import timm
import tiny_encoders as tiny
import torch
from clips import read_one, write_clip
from PIL import Image
from safetensors.torch import save_file

from reelcache import Frames, annotate, extract_features, open_store
from reelcache.extract.trials import texture

IDS = ("a", "b")
CAPTIONS = {"a": ["a dog", "two people are talking in a big kitchen"], "b": ["someone sings"]}


def assert_equal_to_library(found, expected):
    """A seeded model may answer all inputs much alike, so the error must also be small beside their difference."""
    found, expected = (torch.as_tensor(np.asarray(values)).double() for values in (found, expected))
    assert found.shape == expected.shape, f"shape {tuple(found.shape)}, not {tuple(expected.shape)}"
    found, expected = found.flatten(1), expected.flatten(1)
    assert (cosine := torch.cosine_similarity(found, expected, eps=1e-30).min()) >= 0.999, f"cosine {cosine:.4f}"
    error, difference = (found - expected).norm(dim=1).max(), (expected[0] - expected[-1]).norm()
    assert error <= 0.1 * difference, f"an error of {error:.2g}, where the inputs differ by {difference:.2g}"


def stored(sources, spec, *, captions=None, device="cpu"):
    """Each field, with the rows of all items joined."""
    with tempfile.TemporaryDirectory() as folder:
        if captions:
            extract_features(sources, folder, "own_extractors:Brightness", device="cpu", workers=1)
            annotate(folder, captions)
        summary = extract_features(sources, folder, f"f={spec}", device=device, workers=1)
        assert not summary.failures, summary.failures
        items = [item for _, item in sorted(open_store(folder)["f"].read_many(open_store(folder)["f"].ids))]
        return {key: np.concatenate([item[key] for item in items]) for key in items[0]}


def write_pictures(folder, short=300):
    folder.mkdir(exist_ok=True)
    pictures = [Image.fromarray(texture(short, short + 100, 1)), Image.fromarray(texture(short + 100, short, 2) // 2)]
    for name, picture in zip(IDS, pictures, strict=True):
        picture.save(folder / f"{name}.png")
    return pictures


def write_videos(folder, frames):
    folder.mkdir(exist_ok=True)
    for seed, (name, size) in enumerate(zip(IDS, [(320, 180), (180, 240)], strict=True)):
        numbers = range(20 * seed, 20 * seed + 12)
        write_clip(folder / f"{name}.mp4", numbers, size=size, draw=lambda n, w, h: texture(h, w, n) // (1 + n // 20))
    return [read_one(folder / f"{name}.mp4", Frames(frames=frames)).data for name in IDS]


def write_sounds(folder, rate):
    folder.mkdir(exist_ok=True)
    noise = np.random.default_rng(0).normal(0, 0.1, int(2.31 * rate))
    sounds = [noise.astype(np.float32), (noise / 9 + np.sin(np.arange(len(noise)) / 5) / 2)[:rate].astype(np.float32)]
    for name, sound in zip(IDS, sounds, strict=True):
        soundfile.write(folder / f"{name}.wav", sound, rate, "FLOAT")
    return sounds


def write_captions(folder):
    write_pictures(folder)
    lines = [f"{name},{caption}" for name, captions in CAPTIONS.items() for caption in captions]
    (path := folder.parent / "captions.csv").write_text("\n".join(["id,caption", *lines]))
    return path


def check_transformers(family, folder, *, pool="model", layer=None, text=False, device="cpu"):
    model, processor, tokenizer = tiny.save_tiny(family, folder / "model")
    kind, media = "text" if text else tiny.KIND_OF[family], folder / "media"
    options = f"{folder / 'model'}" + f",layer={layer}" * (layer is not None)
    if kind == "text":
        found = stored(media, f"text:{options}", captions=write_captions(media), device=device)
        inputs, reference, processor = [one for many in CAPTIONS.values() for one in many], tiny.of_text, tokenizer
    else:
        if kind == "image":
            inputs, reference = write_pictures(media), tiny.of_image
        elif kind == "video":
            inputs, reference = write_videos(media, tiny.FRAMES), tiny.of_video
        else:
            inputs, reference = write_sounds(media, processor.sampling_rate), tiny.of_sound
        found = stored(media, f"hf:{options},pool={pool}", device=device)
    assert_equal_to_library(
        found["values"], torch.cat([reference(model, processor, one, pool, layer) for one in inputs])
    )


@functools.lru_cache(maxsize=1)
@torch.no_grad()
def seeded_timm(name):
    """A deep network with fresh batch norms may lose its input on the way. They then learn their statistics."""
    torch.manual_seed(0)
    model = tiny.stirred(timm.create_model(name))
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = torch.stack([transform(Image.fromarray(texture(300, 300, seed) // seed)) for seed in (1, 2)])
    for _ in range(8 if norms else 0):
        first, second = model.eval().forward_head(model.forward_features(pixels), pre_logits=True)
        if (first - second).norm() > 1e-3 * first.norm():
            break
        for layer in norms:
            layer.train().momentum = 0.5
        model.forward_features(pixels)
    return model.eval()


@torch.no_grad()
def check_timm(name, folder, options="", *, resized=True):
    """Without ``resized``, the pictures have the short side that the model wants, and are only cropped."""
    model = seeded_timm(name)
    save_file({key: value.clone() for key, value in model.state_dict().items()}, weights := folder / "w.safetensors")
    config = model.pretrained_cfg
    pictures = write_pictures(folder / "media", 300 if resized else int(config["input_size"][1] / config["crop_pct"]))
    found = stored(folder / "media", f"timm:{name},weights={weights},{options}")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = torch.stack([transform(picture) for picture in pictures])
    if "layer=1" in options:
        (maps,) = model.forward_intermediates(pixels, indices=[1], intermediates_only=True)
        assert maps.shape[2] == maps.shape[3], f"maps of shape {tuple(maps.shape)}"
        return assert_equal_to_library(found["values"], maps.mean(dim=(2, 3)))
    if "pool=joint" in options:
        return assert_equal_to_library(found["values"], model(pixels))
    features = model.forward_features(pixels)
    assert_equal_to_library(found.get("pooled", found["values"]), model.forward_head(features, pre_logits=True))
    if "output=maps" in options:
        maps = torch.from_numpy(found["values"])
        assert maps.shape[2] == maps.shape[3] > 1, f"maps of shape {tuple(maps.shape)}"
        if features.dim() == 3:
            maps, features = maps.flatten(2).mT, features[:, -maps[0, 0].numel() :]
        elif features.shape[2] != features.shape[3]:
            maps = maps.permute(0, 2, 3, 1)
        assert_equal_to_library(maps, features)
