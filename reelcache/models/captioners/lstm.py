"""The CMG paper's baseline."""

from collections.abc import Sequence

from reelcache.models.decoders.lstm import LstmCaptioner
from reelcache.models.encoders import ContextEncoder
from reelcache.models.settings.training import CaptionerSettings
from reelcache.runs.folder import ModelInput


class Lstm(LstmCaptioner):
    Settings = CaptionerSettings

    def __init__(self, inputs: Sequence[ModelInput], settings: CaptionerSettings, words: int) -> None:
        super().__init__(ContextEncoder(inputs, settings), settings, words)
