"""C3D (Tran et al. 2015), up to its second dense layer."""

from torch import Tensor, nn
from torch.nn import functional

CHANNELS = {
    "conv1": 64,
    "conv2": 128,
    "conv3a": 256,
    "conv3b": 256,
    "conv4a": 512,
    "conv4b": 512,
    "conv5a": 512,
    "conv5b": 512,
}
POOLS = {"conv1": (1, 2, 2), "conv2": (2, 2, 2), "conv3b": (2, 2, 2), "conv4b": (2, 2, 2)}


class C3dNetwork(nn.ModuleDict):
    """Map clips (N, 3, 16, 112, 112) to ``values`` (N, 4096): ``layer`` after its ReLU.

    The last pool meets seven rows and columns. The PyTorch ports leave the first on its own, and Caffe the last.
    """

    def __init__(self, *, layer: str, caffe_pool5: bool) -> None:
        super().__init__()
        self.dense = ["fc6"] if layer == "fc6" else ["fc6", "fc7"]
        width = 3
        for name, channels in CHANNELS.items():
            self[name] = nn.Conv3d(width, channels, 3, padding=1)
            width = channels
        self["pool5"] = nn.MaxPool3d(2, ceil_mode=True) if caffe_pool5 else nn.MaxPool3d(2, padding=(0, 1, 1))
        self["fc6"], self["fc7"] = nn.Linear(8192, 4096), nn.Linear(4096, 4096)

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        for name in CHANNELS:
            clips = self[name](clips).relu_()
            if name in POOLS:
                clips = functional.max_pool3d(clips, POOLS[name])
        values = self["pool5"](clips).flatten(1)
        for name in self.dense:
            values = self[name](values).relu_()
        return {"values": values}
