"""ResCap: a linear layer on one image vector, whose output is the LSTM's first input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from reelcache.models.captioner import Wanted
from reelcache.models.decoders.lstm import LstmCaptioner
from reelcache.models.encoders import ContextEncoder
from reelcache.models.settings.training import CaptionerSettings
from reelcache.runs.folder import ModelInput


class Rescap(LstmCaptioner):
    @dataclass(frozen=True, kw_only=True)
    class Settings(CaptionerSettings):
        # The paper takes the caption of highest probability. The rest was chosen on Flickr8k's validation split.
        length_penalty: float = 0.0
        dropout: float = 0.35
        schedule: Literal["constant", "cosine"] = "cosine"
        epochs: int = 12

    def __init__(self, inputs: Sequence[ModelInput], settings: Settings, words: int) -> None:
        super().__init__(ContextEncoder(inputs, settings, linear=True), settings, words, first_input=True)

    @classmethod
    def inputs_wanted(cls, settings: Any) -> dict[str, Wanted]:
        return {"context": "one"}
