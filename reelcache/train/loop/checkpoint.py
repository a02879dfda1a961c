"""Tensors and a JSON record in one safetensors file, which is replaced atomically and never unpickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from reelcache.atomic import replace_file
from reelcache.errors import ReelcacheError

Groups = Mapping[str, Mapping[str, Tensor]]


def save_tensors(path: Path, groups: Groups, record: Any = None) -> None:
    flat = {
        f"{group}/{key}": value.detach().to("cpu", copy=True).contiguous()
        for group, tensors in groups.items()
        for key, value in tensors.items()
    }
    replace_file(path, safetensors.torch.save(flat, {"record": json.dumps(record)}))


def load_tensors(path: Path) -> tuple[dict[str, dict[str, Tensor]], Any]:
    groups: dict[str, dict[str, Tensor]] = {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                group, _, key = name.partition("/")
                groups.setdefault(group, {})[key] = file.get_tensor(name).clone()
            return groups, json.loads(file.metadata()["record"])
    except (safetensors.SafetensorError, TypeError, KeyError) as error:
        raise ReelcacheError(
            f"{path} is damaged ({error}). Copy it again, or train afresh in another folder."
        ) from error
