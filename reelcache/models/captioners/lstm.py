"""The CMG paper's baseline."""

from collections.abc import Sequence

from reelcache.models.decoders.lstm import LstmCaptioner
from reelcache.models.encoders import ContextEncoder
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import ModelSettings


class Lstm(LstmCaptioner):
    Settings = ModelSettings

    def __init__(self, inputs: Sequence[ModelInput], settings: ModelSettings, words: int) -> None:
        super().__init__(ContextEncoder(inputs, settings), settings, words)
