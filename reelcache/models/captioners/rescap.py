"""ResCap: a linear layer on one image vector, whose output is the LSTM's first input."""

from collections.abc import Sequence
from typing import Any, ClassVar

from reelcache.models.captioner import Wanted
from reelcache.models.decoders.lstm import LstmCaptioner
from reelcache.models.encoders import ContextEncoder
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import ModelSettings


class Rescap(LstmCaptioner):
    Settings = ModelSettings
    # The paper takes the caption of highest probability. The rest was chosen on Flickr8k's validation split.
    default_settings: ClassVar = {"length_penalty": 0.0, "dropout": 0.35, "schedule": "cosine", "epochs": 12}

    def __init__(self, inputs: Sequence[ModelInput], settings: ModelSettings, words: int) -> None:
        super().__init__(ContextEncoder(inputs, settings, linear=True), settings, words, first_input=True)

    @classmethod
    def inputs_wanted(cls, settings: Any) -> dict[str, Wanted]:
        return {"context": "one"}
