"""The checks of the device, and of the fast forms of a network."""

import numpy as np
import torch
from torch import nn

from reelcache.devices import choose_device, float32_as
from reelcache.extract.backends.builders import builder_for
from reelcache.extract.backends.check import agree, texture
from reelcache.extract.backends.forms import Form
from reelcache.extract.backends.step import BatchStep
from reelcache.extract.backends.transfer import upload
from reelcache.extract.binding import bind_features
from reelcache.extract.networks.normalise import Normalise
from reelcache.extract.registry import Spec
from reelcache.workflows.doctor.findings import Findings, Verdict


def device(findings: Findings) -> Verdict:
    chosen = choose_device(findings.device)
    if chosen.type == "cuda":
        name, gigabytes = torch.cuda.get_device_name(chosen), torch.cuda.mem_get_info(chosen)[1] / 1e9
        build = f"CUDA {torch.version.cuda}, {torch.cuda.device_count()} GPUs in all"
        return True, f"{chosen}, {name} with {gigabytes:.0f} GB; {build}"
    if findings.device == "auto" and torch.cuda.device_count():
        choose_device("cuda")  # Raises with the reason why that GPU was passed over.
    return True, f"cpu with {torch.backends.cpu.get_cpu_capability()}; torch sees {torch.cuda.device_count()} GPUs"


def fast_network(findings: Findings) -> Verdict:
    """ResNet-50 as a short job runs it."""
    chosen = choose_device(findings.device)
    (feature,) = bind_features([Spec.parse("resnet50,weights=random")], reader="pyav", stored={})
    with float32_as("ieee"):
        step = BatchStep(feature, chosen, work_left=lambda: 0)
        frames = np.stack([texture(224, 224, seed) for seed in range(step.batch_rows)])
        fast = step([frames])["values"]
        rate = findings.time("network", lambda: step([frames]), units=len(frames))
        form = step.forms.form_for(upload([frames], chosen, rows=len(frames), pixels=True), pixels=True)
        plain = step([frames], plain=True)["values"]
    ok = agree({"values": torch.from_numpy(fast)}, {"values": torch.from_numpy(plain)}, form.precision)
    verb = "equals" if ok else "differs from"
    return ok, f"ResNet-50 (untrained), {form.name} in {form.precision}, {verb} plain float32; {rate:.0f} frames/s"


class _Small(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(Normalise((128,) * 3, (64,) * 3), nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())

    def forward(self, frames: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"values": super().forward(frames).mean(dim=(2, 3))}


@torch.no_grad()
def compiled_network(findings: Findings) -> Verdict:
    """Only speed depends on it, as a long job goes on without a built form that is missing or wrong."""
    chosen = choose_device(findings.device)
    network = _Small().eval().requires_grad_(False).to(chosen)
    builder, plain = builder_for(network, chosen, lanes=1), Form("eager", "float32", network)
    batch = upload([np.stack([texture(32, 32, seed) for seed in range(4)])], chosen, rows=4, pixels=True)
    (folder := findings.folder / "form").mkdir()
    try:
        with float32_as("ieee"):
            builder.build(plain, batch, folder)
            form = builder.load(plain, batch, folder)
            right = agree(form(batch), plain(batch), "float32")
    except Exception as error:  # Exporting and compiling fail in many ways.
        cause = str(error).strip().partition("\n")[0][:200]
        return True, f"no faster form can be built here, so long jobs do without one: {cause}"
    return True, f"the {form.name} form " + ("equals plain float32" if right else "is inexact, so jobs do without it")
