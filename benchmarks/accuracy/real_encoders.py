"""The least cosine between stored features and each model's own pipeline, with real weights. It needs ffmpeg.

python -m benchmarks.accuracy.real_encoders CLIP...

The clips need square pixels, a steady frame rate and at most 30 s of sound. MiniLM needs sentence-transformers.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import librosa
import numpy as np
import timm
import torch
from PIL import Image
from sentence_transformers import SentenceTransformer
from transformers import AutoFeatureExtractor, AutoImageProcessor, AutoModel, AutoTokenizer

import reelcache

CAPTIONS = ["a dog catches a frisbee", "two people are talking in a small kitchen while a pot boils over"]
SIGLIP, SIGLIP2 = "google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"
XCLIP, MINILM = "microsoft/xclip-base-patch32", "sentence-transformers/all-MiniLM-L6-v2"


def frames_of(clip: Path, count: int) -> list[Image.Image]:
    command = ["ffprobe", "-v", "error", "-select_streams", "v", "-show_streams", "-count_frames", "-of", "json", clip]
    stream = max(json.loads(subprocess.check_output(command))["streams"], key=lambda one: one["width"])
    chosen = "+".join(f"eq(n,{int(stream['nb_read_frames']) * (2 * i + 1) // (2 * count)})" for i in range(count))
    options = ["-map", f"0:{stream['index']}", "-vf", f"select='{chosen}'", "-vsync", "0", "-pix_fmt", "rgb24"]
    raw = subprocess.check_output(["ffmpeg", "-v", "error", "-i", clip, *options, "-f", "rawvideo", "-"])
    return list(map(Image.fromarray, np.frombuffer(raw, np.uint8).reshape(count, stream["height"], -1, 3)))


def sound_of(clip: Path) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", clip, "-c:a", "pcm_f32le", file.name], check=True)
        return librosa.load(file.name, sr=16_000)[0]


def of_frames(name: str, clip: Path) -> torch.Tensor:
    if name.startswith("swin"):
        model = timm.create_model(name, pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack(list(map(transform, frames_of(clip, 2)))))
    pixels = AutoImageProcessor.from_pretrained(name)(frames_of(clip, 8 if name == XCLIP else 2), return_tensors="pt")
    if "mae" in name:
        return AutoModel.from_pretrained(name, mask_ratio=0.0)(**pixels).last_hidden_state[:, 0]
    model = AutoModel.from_pretrained(name)
    return getattr(model, "get_video_features", getattr(model, "get_image_features", model))(**pixels).pooler_output


def of_sound(name: str, clip: Path) -> torch.Tensor:
    sound, model = sound_of(clip), AutoModel.from_pretrained(name)
    inputs = AutoFeatureExtractor.from_pretrained(name)(sound, sampling_rate=16_000, return_tensors="pt")
    if "whisper" in name:
        return model.encoder(**inputs).last_hidden_state[:, : -(-len(sound) // 320)].mean(dim=1)
    return model(**inputs).last_hidden_state.mean(dim=1)


def of_captions(name: str, _: Path) -> torch.Tensor:
    if name == MINILM:
        return torch.from_numpy(SentenceTransformer(name, device="cpu").encode(CAPTIONS))
    padding = {"padding": True} if name == XCLIP else {"padding": "max_length", "max_length": 64}
    tokens = AutoTokenizer.from_pretrained(name)(CAPTIONS, return_tensors="pt", **padding)
    return AutoModel.from_pretrained(name).get_text_features(**tokens).pooler_output


CASES = [
    *((f"hf:{name},pool=joint,frames=2", of_frames) for name in (SIGLIP, SIGLIP2)),
    (f"hf:{XCLIP},pool=joint", of_frames),
    *((f"hf:facebook/{name},frames=2", of_frames) for name in ("dinov2-small", "vit-mae-base")),
    ("timm:swin_tiny_patch4_window7_224.ms_in1k,frames=2", of_frames),
    *(
        (f"hf:{name}", of_sound)
        for name in ("openai/whisper-tiny", "openai/whisper-base", "facebook/wav2vec2-base-960h")
    ),
    *((f"text:{name}", of_captions) for name in (SIGLIP, SIGLIP2, XCLIP, MINILM)),
]

if __name__ == "__main__":
    clips = list(map(Path, sys.argv[1:]))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        store, table = Path(folder, "store"), Path(folder, "captions.json")
        reelcache.extract_features(clips, store, "mfcc")
        table.write_text(json.dumps({clips[0].stem: CAPTIONS}))
        reelcache.annotate(store, table)
        for number, (spec, reference) in enumerate(CASES):
            reelcache.extract_features(clips, store, f"f{number}={spec}")
            feature, name = reelcache.open_store(store)[f"f{number}"], spec.partition(":")[2].partition(",")[0]
            cosines = [
                float(
                    torch.cosine_similarity(torch.from_numpy(feature[clip.stem]["values"]), reference(name, clip)).min()
                )
                for clip in clips
                if clip.stem in feature
            ]
            print(f"{spec}: {min(cosines):.5f} on {len(cosines)} clips", flush=True)
