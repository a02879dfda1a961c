"""The extraction script that people usually write: per feature, decode, Pillow transform, fp32, a batch per video."""

from collections.abc import Sequence

import av
import numpy as np
import torch
from torchvision.transforms import InterpolationMode, functional

from reelcache.extract.binding import BoundExtractor
from reelcache.extract.inputs import KEYFRAME_FPS, Frames, Geometry, Windows
from reelcache.extract.media.events import Clip, Rows
from reelcache.extract.media.read import read_clip


def _transform(frame: av.VideoFrame, geometry: Geometry) -> torch.Tensor:
    image = frame.to_image()
    if size := geometry.short_side or geometry.size:
        image = functional.resize(image, size, InterpolationMode(geometry.interpolation.removeprefix("fast_")))
    return functional.pil_to_tensor(functional.center_crop(image, geometry.crop) if geometry.crop else image)


def _batch(path: str, wanted: Frames | Windows) -> torch.Tensor:
    with av.open(path) as container:
        rate, frames = float(container.streams.video[0].average_rate), list(container.decode(video=0))
    if isinstance(wanted, Windows) and wanted.stride:
        clip = torch.stack([_transform(frame, wanted) for frame in frames])
        return clip.unfold(0, wanted.length, wanted.stride).permute(0, 1, 4, 2, 3)
    if count := wanted.length if isinstance(wanted, Windows) else wanted.frames:
        batch = torch.stack([_transform(frames[int((n + 0.5) * len(frames) / count)], wanted) for n in range(count)])
        return batch.transpose(0, 1)[None] if isinstance(wanted, Windows) else batch
    frames = [frames[int(at)] for at in np.arange(0, len(frames), rate / (wanted.fps or KEYFRAME_FPS))]
    if wanted.keyframes:
        grey = np.stack([frame.to_ndarray(format="gray") for frame in frames]).astype(np.int16)
        changes = np.abs(np.diff(grey, axis=0, prepend=grey[:1])).mean(axis=(1, 2))
        frames = [frames[at] for at in np.sort(np.argsort(-changes)[: wanted.keyframes])]
    return torch.stack([_transform(frame, wanted) for frame in frames])


class UsualScript:
    def __init__(self, features: Sequence[BoundExtractor], device: torch.device) -> None:
        self._features, self._device = features, device
        self._networks = {one.name: one.extractor.network().eval().to(device) for one in features if one.batched}

    @torch.no_grad()
    def __call__(self, paths: Sequence[str]) -> None:
        for feature in self._features:
            for path in paths:
                if feature.batched:
                    outputs = self._networks[feature.name](_batch(path, feature.input).contiguous().to(self._device))
                    for values in outputs.values():
                        values.cpu()
                    continue
                for event in read_clip(Clip(path), {feature.name: feature.input}):
                    if isinstance(event, Rows):
                        feature.extractor.prepare(event.data)
