"""What is said, by Whisper."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from reelcache.errors import UsageError
from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Audio
from reelcache.extract.kinds.hf.checkpoint import Checkpoint
from reelcache.extract.kinds.hf.sound import padded_rows
from reelcache.extract.weights import Origin

if TYPE_CHECKING:
    from torch import nn

_SAMPLE_RATE = 16_000
_WINDOW_SAMPLES = 30 * _SAMPLE_RATE


@dataclass(frozen=True, kw_only=True)
class Transcript(Extractor):
    """Whisper's lines of text, with the times at which each starts and ends. Needs the hf extra.

    ``language`` is a code such as ``en``; without it, Whisper tells the language of each half minute.
    """

    type: ClassVar[str] = "text"
    shape: ClassVar[str] = "(lines,) of text"
    batch_rows: ClassVar[int] = 32
    traceable: ClassVar[bool] = False

    model: str = "openai/whisper-small"
    language: str | None = None
    weights: str | None = None

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.model, self.weights, processor=True, tokenizer=True)

    def origin(self) -> Origin:
        return self._checkpoint().origin

    def input(self) -> Audio:
        return Audio(
            sample_rate=_SAMPLE_RATE, window_samples=_WINDOW_SAMPLES, hop_samples=_WINDOW_SAMPLES, align="pauses"
        )

    def prepare(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return padded_rows(rows, _WINDOW_SAMPLES)

    def network(self) -> "nn.Module":
        from reelcache.extract.networks.hf.speech import SpeechNetwork

        checkpoint = self._checkpoint()
        if checkpoint.config.model_type != "whisper":
            raise UsageError(f"{self.model} is a {checkpoint.config.model_type} model. Name one of Whisper.")
        model = checkpoint.load("AutoModelForSpeechSeq2Seq")
        model.generation_config = checkpoint.part("GenerationConfig")
        return SpeechNetwork(model, checkpoint.part("AutoFeatureExtractor"), language=self.language)

    @cached_property
    def _tokenizer(self) -> Any:
        return self._checkpoint().part("AutoTokenizer", clean_up_tokenization_spaces=False)

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
        lines = []
        for tokens, numbers, spans, start in zip(
            *(fields[key] for key in ("tokens", "lines", "spans", "times")), strict=True
        ):
            for number in np.unique(numbers[numbers >= 0]):
                text = self._tokenizer.decode(tokens[numbers == number], skip_special_tokens=True).strip()
                if any(character.isalnum() for character in text):
                    lines.append((text, *(start + spans[numbers == number][0].astype(np.float64).round(2))))
        if not lines:
            return None
        return dict(zip(("text", "times", "end_times"), map(np.array, zip(*lines, strict=True)), strict=True))
