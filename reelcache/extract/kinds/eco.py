"""Motion features from ECO."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from reelcache.errors import ReelcacheError
from reelcache.extract.inputs import Windows
from reelcache.extract.kinds.clips import Clipped, randomise
from reelcache.extract.weights import RANDOM, Origin, load_strictly, read_checkpoint

if TYPE_CHECKING:
    from torch import nn

MAX_FRAMES = 256
FILES = {
    "full": "ECO_Full_rgb_model_Kinetics.pth.tar at https://drive.google.com/open?id=1ATuN_KctsbFAbcNgWDlETZVsy2vhxZay",
    "lite": "ECO_Lite_rgb_model_Kinetics.pth.tar at https://drive.google.com/open?id=1XNIq7byciKgrn011jLBggd2g79jKX4uD",
}


@dataclass(frozen=True, kw_only=True)
class Eco(Clipped):
    """ECO's global pool over frames spread across the video.

    With ``stride``, it runs on clips of ``frames`` consecutive frames instead, one starting every ``stride``.
    """

    shape: ClassVar[str] = "(1, 1536); lite (1, 512)"
    batch_rows: ClassVar[int] = 8

    variant: Literal["full", "lite"] = "full"
    frames: int = 32
    stride: int | None = None

    def __post_init__(self) -> None:
        if self.frames % 4 or not 0 < self.frames <= MAX_FRAMES:
            raise ValueError(f"frames={self.frames} must be a multiple of 4, from 4 to {MAX_FRAMES}.")
        self.input()

    def origin(self) -> Origin:
        return Origin(where=FILES[self.variant], licence="BSD-2-Clause, as github.com/mzolfaghari/ECO-pytorch")

    def input(self) -> Windows:
        return Windows(length=self.frames, stride=self.stride, short_side=256, crop=(224, 224))

    def network(self) -> "nn.Module":
        from torch import nn

        from reelcache.extract.networks.eco import EcoNetwork
        from reelcache.extract.networks.normalise import Normalise

        network = EcoNetwork(full=self.variant == "full")
        if self.weights == RANDOM:
            randomise(network)
        else:
            load_strictly(network, self._state(str(self.weights)), path=str(self.weights))
        return nn.Sequential(Normalise((104, 117, 128), bgr=True), network)

    def _state(self, path: str) -> dict[str, Any]:
        checkpoint = read_checkpoint(path)
        state = {}
        for key, value in checkpoint.get("state_dict", checkpoint).items():
            name = key.removeprefix("module.").removeprefix("base_model.")
            if not name.startswith(("fc_final.", "new_fc.")):
                state[name] = value
        if "res3a_1.weight" in state:
            raise ReelcacheError(
                f"{path} is the older, different ECO of zhang-can/ECO-pytorch (it has res3a_1), which cannot be "
                f"loaded. Use {FILES[self.variant]}."
            )
        found = "full" if "inception_5b_1x1.weight" in state else "lite"
        if found != self.variant and "res5b_2.weight" in state:
            raise ReelcacheError(f"{path} is ECO {found.title()}. Add variant={found}, or use {FILES[self.variant]}.")
        return state
