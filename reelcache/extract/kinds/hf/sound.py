"""Sound encoders of the transformers library."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from reelcache.errors import UsageError
from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Audio
from reelcache.extract.kinds.backbone import require_mean_of_layer
from reelcache.extract.kinds.hf.checkpoint import Checkpoint
from reelcache.extract.weights import Origin
from reelcache.settings import require_within

if TYPE_CHECKING:
    from torch import nn

_OPEN_ENDED_SECONDS = 30
_AST_HOP_SECONDS = 0.01


def padded_rows(rows: np.ndarray, window_samples: int) -> dict[str, np.ndarray]:
    """Rows of one length, so that they share batches, with the number of ``samples`` that are sound."""
    sound = np.pad(rows, ((0, 0), (0, window_samples - rows.shape[1])))
    return {"sound": sound, "samples": np.full(len(rows), rows.shape[1])}


@dataclass(frozen=True, kw_only=True)
class HfSound(Extractor):
    """A transformers sound encoder, such as hf:openai/whisper-tiny. Needs the hf extra.

    The sound is cut into windows of the model's own length or of ``window_seconds``, with a row for each.
    ``fps`` gives that many rows a second instead, each the mean of the tokens of its span.
    """

    shape: ClassVar[str] = "(T, D)"
    batch_rows: ClassVar[int] = 16
    traceable: ClassVar[bool] = False

    model: str
    pool: Literal["model", "mean", "joint"] = "model"
    layer: int | None = None
    window_seconds: float | None = None
    fps: float | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        require_mean_of_layer(self.pool, self.layer)
        require_within(self, 0.1, 60, "window_seconds")
        require_within(self, 0.01, 100, "fps")
        if self.fps and self.pool == "joint":
            raise ValueError("pool=joint gives a row for each window. Give window_seconds= in place of fps=.")

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.model, self.weights, processor=True)

    def origin(self) -> Origin:
        return self._checkpoint().origin

    @cached_property
    def _wanted(self) -> Audio:
        """It travels to the readers with the extractor, so that they need not import transformers."""
        checkpoint = self._checkpoint()
        rate, longest = checkpoint.remembered("sound", lambda: _rate_and_longest_window(checkpoint), tuple[int, int])
        window = round(self.window_seconds * rate) if self.window_seconds else longest or _OPEN_ENDED_SECONDS * rate
        if longest and window > longest:
            raise UsageError(
                f"window_seconds={self.window_seconds:g} is more than the {longest / rate:g} of {self.model}."
            )
        return Audio(sample_rate=rate, window_samples=window, hop_samples=window, align="start")

    def input(self) -> Audio:
        return self._wanted

    def prepare(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return padded_rows(rows, self._wanted.window_samples)

    def network(self) -> "nn.Module":
        from reelcache.extract.networks.hf.sound import SoundNetwork, require_whole_window

        checkpoint, wanted = self._checkpoint(), self._wanted
        processor = checkpoint.part("AutoFeatureExtractor")
        require_whole_window(processor, wanted.window_samples)
        model = checkpoint.load(unused=("text_model", "decoder"))
        if self.pool != "joint":
            model = model.encoder if model.config.is_encoder_decoder else getattr(model, "audio_model", model)
        elif not hasattr(model, "get_text_features"):
            raise UsageError(f"{self.model} shares no embedding with text. Leave pool=joint out.")
        spans = math.ceil(self.fps * wanted.window_samples / wanted.sample_rate - 1e-9) if self.fps else None
        mean = self.pool == "mean" or self.layer is not None
        return SoundNetwork(model, processor, mean=mean, layer=self.layer, fps=self.fps, spans=spans)

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not self.fps:
            return fields
        heard = fields["tokens"] > 0
        times = fields["times"][:, None] + np.arange(heard.shape[1]) / self.fps
        return {"values": fields["values"][heard], "times": times[heard]}


def _rate_and_longest_window(checkpoint: Checkpoint) -> tuple[int, int]:
    """Whisper's, CLAP's and AST's kinds of processor cut the sound off after some samples. For others this gives 0."""
    processor = checkpoint.part("AutoFeatureExtractor")
    rate = processor.sampling_rate
    if hasattr(processor, "max_length") and hasattr(processor, "num_mel_bins"):
        return rate, round(processor.max_length * _AST_HOP_SECONDS * rate)
    return rate, getattr(processor, "n_samples", None) or getattr(processor, "nb_max_samples", None) or 0
