"""Tensors and a JSON record in one safetensors file, which is replaced atomically and never unpickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from reelcache.atomic import replace_file
from reelcache.runs.tensor_files import BLANK_SEAL, TensorFile, damaged_tensors, with_seal
from reelcache.seals import SEAL

Groups = Mapping[str, Mapping[str, Tensor]]


def save_tensors(path: Path, groups: Groups, record: Any = None) -> None:
    flat = {
        f"{group}/{key}": value.detach().to("cpu", copy=True).contiguous()
        for group, tensors in groups.items()
        for key, value in tensors.items()
    }
    replace_file(path, with_seal(safetensors.torch.save(flat, {"record": json.dumps(record), SEAL: BLANK_SEAL})))


def load_tensors(file: Path | TensorFile) -> tuple[dict[str, dict[str, Tensor]], Any]:
    file = TensorFile.read(file) if isinstance(file, Path) else file
    groups: dict[str, dict[str, Tensor]] = {}
    try:
        for name, tensor in safetensors.torch.load(file.content).items():
            group, _, key = name.partition("/")
            groups.setdefault(group, {})[key] = tensor
    except (safetensors.SafetensorError, KeyError) as error:
        raise damaged_tensors(file.path, error) from error
    return groups, file.record
