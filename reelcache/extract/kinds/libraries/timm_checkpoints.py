"""What a checkpoint of timm holds, and how it gets into the model."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.faults import refusing
from reelcache.extract.weights import load_strictly, read_checkpoint

# What timm's families call the function that brings other layouts of their weights into the present one.
_FILTERS = ("checkpoint_filter_fn", "_filter_fn", "_filter_torchvision_pretrained")


def saved_config(folder: Path) -> tuple[str, Any, dict[str, Any]]:
    """The architecture, ``PretrainedCfg`` and arguments of a model that was saved for the hub."""
    import timm

    with refusing(f"{folder} holds no model of timm"):
        saved = json.loads((folder / "config.json").read_bytes())
        config = timm.models.PretrainedCfg(**saved["pretrained_cfg"])
        arguments = {key: saved[key] for key in ("num_classes", "global_pool") if key in saved}
        return saved["architecture"], config, arguments | saved.get("model_args", {})


def require_joint_tower(name: str, config: Any) -> None:
    """timm keeps the projection into the joint space as a tower's head, unless fine-tuning put a classifier there."""
    full_name = f"{name.partition('.')[0]}.{config.tag}"
    if not re.search("clip|siglip|pe_core", full_name) or re.search(r"_gap|ft_in\d", full_name):
        raise UsageError(
            f"{full_name} shares no embedding with text. Name a tower of CLIP or SigLIP as it was trained."
        )
    if "quickgelu" not in name and "QuickGELU" in str(config.notes):
        raise UsageError(f"{full_name} matches its text side only in its quickgelu variant. Name that one.")


def load_weights(model: Any, name: str, path: str, *, with_head: bool) -> None:
    """Load a file with the model's own keys, or else one that timm's filter for its family turns into those."""
    import timm

    state = read_checkpoint(path)
    state = next((state[key] for key in ("state_dict", "model") if isinstance(state.get(key), dict)), state)
    state = {re.sub(r"^module\.", "", key): value for key, value in state.items()}
    if not all(hasattr(value, "shape") for value in state.values()):
        raise ReelcacheError(f"{path} holds no state dict at its top, under 'state_dict' or under 'model'.")
    try:
        _load(model, state, path, with_head=with_head)
    except ReelcacheError:
        family = sys.modules[timm.models.model_entrypoint(name.partition(".")[0]).__module__]
        convert = next((getattr(family, key) for key in _FILTERS if hasattr(family, key)), None)
        if convert is None:
            raise
        with refusing(f"{path} is not a checkpoint of this network"):
            state = convert(state, model) if convert.__code__.co_argcount > 1 else convert(state)
        _load(model, state, path, with_head=with_head)


def _load(model: Any, state: dict[str, Any], path: str, *, with_head: bool) -> None:
    """A classifier that is never run may be retrained, renamed or missing. It then holds NaN, so that its use shows."""
    if not with_head:
        heads = model.pretrained_cfg.get("classifier") or ()
        prefixes = tuple(f"{head}." for head in [*([heads] if isinstance(heads, str) else heads), "last_linear"])
        own = {key: value for key, value in model.state_dict().items() if key.startswith(prefixes)}
        unfit = [key for key in own if key not in state or state[key].shape != own[key].shape]
        state = {key: value for key, value in state.items() if key in own or not key.startswith(prefixes)}
        state |= {key: own[key] * float("nan") for key in unfit}
    load_strictly(model, state, path=path)
