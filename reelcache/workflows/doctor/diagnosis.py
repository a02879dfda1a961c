"""Runs the checks. Each imports what it needs, so that a broken library fails its own checks and no others."""

import importlib
import math
import platform
import tempfile
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from reelcache.devices import check_device_name, usable_cores
from reelcache.progress import Progress, silent
from reelcache.version import VERSION
from reelcache.workflows.doctor.findings import Check, Findings

_LIBRARIES = (
    "torch",
    "timm",
    "transformers",
    "openvino",
    "av",
    "pillow",
    "cykooz.resizer",
    "librosa",
    "numpy",
    "h5py",
    "dask",
)
_CHECKS = {
    "device": "networks:device",
    "codecs": "media:codecs",
    "sparse decoding": "media:sparse_decoding",
    "resizing": "media:resizing",
    "extraction": "media:extraction",
    "fast network": "networks:fast_network",
    "compiled network": "networks:compiled_network",
    "training step": "training:training_step",
}


@dataclass
class Diagnosis:
    """``rates`` are frames a second for decoding on one core and for the network, and steps a second for training."""

    versions: dict[str, str]
    cores: int
    checks: list[Check] = field(default_factory=list)
    rates: dict[str, float] = field(default_factory=dict)
    cores_to_keep_busy: int | None = None


def diagnose(device: str, *, progress: Progress = silent) -> Diagnosis:
    check_device_name(device)
    diagnosis = Diagnosis(_versions(), usable_cores())
    with tempfile.TemporaryDirectory(prefix="reelcache-") as folder:
        findings = Findings(device, Path(folder), diagnosis.rates)
        for done, (name, target) in enumerate(_CHECKS.items()):
            progress("checking", done, len(_CHECKS))
            module, _, function = target.partition(":")
            try:
                ok, detail = getattr(importlib.import_module(f"{__package__}.{module}"), function)(findings)
            except Exception as error:  # Whatever it is, reporting it is the purpose.
                ok, detail = False, f"{type(error).__name__}: {error}"
            diagnosis.checks.append(Check(name, bool(ok), detail))
    if {"decoding", "network"} <= diagnosis.rates.keys():
        diagnosis.cores_to_keep_busy = math.ceil(diagnosis.rates["network"] / diagnosis.rates["decoding"])
    return diagnosis


def _versions() -> dict[str, str]:
    versions = {"reelcache": VERSION, "python": platform.python_version(), "system": platform.platform()}
    for library in _LIBRARIES:
        try:
            versions[library] = metadata.version(library)
        except metadata.PackageNotFoundError:
            versions[library] = "not installed"
    return versions
