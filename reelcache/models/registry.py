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
from reelcache.models.settings.training import CaptionerSettings, TrainSettings
from reelcache.models.vocabulary import Vocabulary
from reelcache.runs.code import module_places
from reelcache.runs.folder import ModelInput
from reelcache.settings import import_class, option_names

ENTRY_POINT_GROUP = "reelcache.captioners"


def is_own_class(model: str) -> bool:
    """Whether it is a ``module:Class``. ``lm:NAME`` is one only for a user who has a module called ``lm``."""
    module, colon, name = model.partition(":")
    return bool(colon) and (module != "lm" or (name.isidentifier() and any(module_places(module))))


def captioner_class(model: str) -> type[Captioner]:
    if model.startswith("lm:") and not is_own_class(model):
        return language_captioner(model.removeprefix("lm:"))
    built_in = [module.name for module in pkgutil.iter_modules(captioners.__path__)]
    known = {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
    known |= {name: f"{captioners.__name__}.{name}:{name.title()}" for name in built_in}
    if model not in known and ":" not in model:
        raise UsageError(unknown("model", model, known) + " A language model is lm:NAME, and your own module:Class.")
    cls = import_class(known.get(model, model))
    if not issubclass(cls, nn.Module):
        raise UsageError(f"{model} must be a torch.nn.Module (an encoder) or a reelcache.Captioner.")
    return cls if issubclass(cls, Captioner) else _with_lstm(cls, model)


def _with_lstm(encoder_class: Any, model: str) -> type[Captioner]:
    class WithLstm(LstmCaptioner):
        Settings = getattr(encoder_class, "Settings", TrainSettings)
        capturable = False

        def __init__(self, inputs: Sequence[ModelInput], settings: TrainSettings, words: int) -> None:
            encoder = encoder_class(inputs, settings)
            if not isinstance(getattr(encoder, "width", None), int):
                raise UsageError(f"The encoder {model} needs an attribute `width`: the length of its vector.")
            super().__init__(encoder, settings, words)

    return WithLstm


def foreign_keys(settings_class: type) -> set[str]:
    """The keys that only other captioners use. Released runs and commands have them, so they are passed over."""
    return set(option_names(TrainSettings)) - set(option_names(settings_class))


def build_captioner(
    model: str, inputs: Sequence[ModelInput], settings: CaptionerSettings, vocabulary: Vocabulary
) -> Captioner:
    captioner = captioner_class(model)(inputs, settings, len(vocabulary))
    captioner.specials = vocabulary.specials
    return Hinted(captioner, inputs, settings, len(vocabulary)) if settings.hinted else captioner
