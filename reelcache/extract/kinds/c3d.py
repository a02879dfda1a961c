"""Motion features from C3D."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from reelcache.errors import ReelcacheError
from reelcache.extract.inputs import Windows
from reelcache.extract.kinds.clips import Clipped, randomise
from reelcache.extract.weights import RANDOM, Origin, load_strictly, read_checkpoint

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class CheckpointLayout:
    """How one public port names its layers (the classifier aside), and the pixels that it expects."""

    layers: tuple[str, ...]
    classifier: str
    channels: str
    mean: tuple[float, ...]

    def own_keys(self, state: dict[str, Any]) -> dict[str, Any]:
        names = dict(zip(self.layers, DAVIDEA.layers, strict=True))
        renamed = {}
        for key, value in state.items():
            layer, _, part = key.rpartition(".")
            if layer in names:
                renamed[f"{names[layer]}.{part}"] = value
            elif not key.startswith(self.classifier):
                renamed[key] = value
        return renamed


_PAIRED = ("3a", "3b", "4a", "4b", "5a", "5b")
DAVIDEA = CheckpointLayout(
    (*(f"conv{n}" for n in ("1", "2", *_PAIRED)), "fc6", "fc7"), "fc8.", "bgr", (90.25, 97.66, 101.41)
)
MMACTION2 = CheckpointLayout(
    (*(f"conv{n}.conv" for n in ("1a", "2a", *_PAIRED)), "fc6", "fc7"), "fc8.", "rgb", (104, 117, 128)
)
JFZHANG95 = CheckpointLayout(
    (*(f"features.{n}" for n in (0, 3, 6, 8, 11, 13, 16, 18)), "classifier.0", "classifier.3"),
    "classifier.",
    "bgr",
    (90, 98, 102),
)
# Of the three ports, only mmaction2's has a direct link whose name gives a hash.
PUBLISHED = Origin(
    where="https://download.openmmlab.com/mmaction/recognition/c3d/c3d_sports1m_pretrain_20201016-dcc47ddc.pth",
    licence="non-commercial; the original is CC BY-NC 3.0",
    sha256="dcc47ddcdc7dd62eabc24bc70491b47c82b3b1045b864c52f6bdb669243dfcff",
)


def detect_layout(state: dict[str, Any], *, path: str) -> CheckpointLayout:
    layouts = {f"{layout.layers[0]}.weight": layout for layout in (DAVIDEA, MMACTION2, JFZHANG95)}
    for key, layout in layouts.items():
        if key in state:
            return layout
    raise ReelcacheError(f"{path} is not a C3D checkpoint in a known layout: it has none of {', '.join(layouts)}.")


@dataclass(frozen=True, kw_only=True)
class C3d(Clipped):
    """C3D over clips of 16 consecutive frames.

    ``channels`` and ``mean`` follow the checkpoint's layout unless given. ``mean`` is three levels
    such as ``104/117/128``, in the order of ``channels``.
    """

    shape: ClassVar[str] = "(1, 4096)"
    batch_rows: ClassVar[int] = 32

    layer: Literal["fc6", "fc7"] = "fc6"
    stride: int = 8
    pool5: Literal["padded", "caffe"] = "padded"
    channels: Literal["rgb", "bgr"] | None = None
    mean: str | None = None

    def __post_init__(self) -> None:
        self.input()
        self._levels()

    def _levels(self) -> tuple[float, ...] | None:
        if self.mean is None:
            return None
        try:
            levels = tuple(float(level) for level in self.mean.split("/"))
        except ValueError:
            levels = ()
        if len(levels) != 3 or not all(0 <= level <= 255 for level in levels):
            raise ValueError(f"mean={self.mean} must be three levels from 0 to 255, such as 104/117/128.")
        return levels

    def origin(self) -> Origin:
        return PUBLISHED

    def input(self) -> Windows:
        return Windows(length=16, stride=self.stride, size=(128, 171), crop=(112, 112), interpolation="fast_bilinear")

    def network(self) -> "nn.Module":
        from torch import nn

        from reelcache.extract.networks.c3d import C3dNetwork
        from reelcache.extract.networks.normalise import Normalise

        network = C3dNetwork(layer=self.layer, caffe_pool5=self.pool5 == "caffe")
        if self.weights == RANDOM:
            layout = DAVIDEA
            randomise(network)
        else:
            path = str(self.weights)
            state = read_checkpoint(path)
            layout = detect_layout(state, path=path)
            load_strictly(network, layout.own_keys(state), path=path)
        bgr = (self.channels or layout.channels) == "bgr"
        return nn.Sequential(Normalise(self._levels() or layout.mean, bgr=bgr), network)
