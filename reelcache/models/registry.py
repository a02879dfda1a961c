"""Makes a captioner from its name."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from reelcache.errors import UsageError, unknown
from reelcache.models.captioner import Captioner
from reelcache.models.decoders.lstm import LstmCaptioner
from reelcache.models.encoders import CmgEncoder, ContextEncoder
from reelcache.models.settings import ModelInput, ModelSettings
from reelcache.settings import import_class

BUILT_IN = ("lstm", "cmg", "rescap")


def own_class(model: str) -> type | None:
    """The class behind ``module:Class``; ``None`` for a built-in model."""
    if model in BUILT_IN:
        return None
    if ":" not in model:
        raise UsageError(unknown("model", model, BUILT_IN) + " A class of your own is module:Class.")
    cls = import_class(model)
    if not issubclass(cls, nn.Module):
        raise UsageError(f"{model} must be a torch.nn.Module (an encoder) or a reelcache.Captioner.")
    return cls


def build_captioner(model: str, inputs: Sequence[ModelInput], settings: ModelSettings, words: int) -> Captioner:
    if model == "rescap":
        return LstmCaptioner(ContextEncoder(inputs, settings, linear=True), settings, words, first_input=True)
    cls: Any = own_class(model) or {"lstm": ContextEncoder, "cmg": CmgEncoder}[model]
    if issubclass(cls, Captioner):
        return cls(inputs, settings, words)
    encoder = cls(inputs, settings)
    if not isinstance(getattr(encoder, "width", None), int):
        raise UsageError(f"The encoder {model} needs an attribute `width`: the length of the vector that it returns.")
    return LstmCaptioner(encoder, settings, words)
