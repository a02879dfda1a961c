"""Finds a captioner by its name: built in, installed through an entry point, or ``module:Class``."""

import pkgutil
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Any

from torch import nn

from reelcache.errors import UsageError, unknown
from reelcache.models import captioners
from reelcache.models.captioner import Captioner
from reelcache.models.decoders.language import language_captioner
from reelcache.models.decoders.lstm import LstmCaptioner
from reelcache.models.hints.hinted import Hinted
from reelcache.models.vocabulary import Vocabulary
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import ModelSettings, TrainSettings
from reelcache.settings import import_class

ENTRY_POINT_GROUP = "reelcache.captioners"


def is_own_class(model: str) -> bool:
    """Whether it is a ``module:Class``."""
    return ":" in model and not model.startswith("lm:")


def is_built_in(model: str) -> bool:
    return model.startswith("lm:") or model in _built_in_names()


def _built_in_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(captioners.__path__)]


def captioner_class(model: str) -> type[Captioner]:
    if model.startswith("lm:"):
        return language_captioner(model.removeprefix("lm:"))
    cls = import_class(model if is_own_class(model) else _reference_of(model))
    if not issubclass(cls, nn.Module):
        raise UsageError(f"{model} must be a torch.nn.Module (an encoder) or a reelcache.Captioner.")
    return cls if issubclass(cls, Captioner) else _with_lstm(cls, model)


def _reference_of(name: str) -> str:
    """The ``module:Class`` that a short name stands for. Reading the entry points is slow, so it comes last."""
    built_in = _built_in_names()
    if name in built_in:
        return f"{captioners.__name__}.{name}:{name.title()}"
    installed = {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
    if name not in installed:
        refusal = unknown("model", name, {*built_in, *installed})
        raise UsageError(f"{refusal} A language model is lm:NAME, and your own module:Class.")
    return installed[name]


def _with_lstm(encoder_class: Any, model: str) -> type[Captioner]:
    class WithLstm(LstmCaptioner):
        Settings = getattr(encoder_class, "Settings", TrainSettings)
        capturable = False

        def __init__(self, inputs: Sequence[ModelInput], settings: ModelSettings, words: int) -> None:
            encoder = encoder_class(inputs, settings)
            if not isinstance(getattr(encoder, "width", None), int):
                raise UsageError(f"The encoder {model} needs an attribute `width`: the length of its vector.")
            super().__init__(encoder, settings, words)

    return WithLstm


def build_captioner(
    model: str, inputs: Sequence[ModelInput], settings: ModelSettings, vocabulary: Vocabulary
) -> Captioner:
    captioner = captioner_class(model)(inputs, settings, len(vocabulary))
    captioner.specials = vocabulary.specials
    return Hinted(captioner, inputs, settings, len(vocabulary)) if settings.hinted else captioner
