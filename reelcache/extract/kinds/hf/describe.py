"""What a vision-language model says of a video."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from PIL import Image

from reelcache.errors import UsageError, import_extra
from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import FORMERLY, ShotWindows, Windows
from reelcache.extract.kinds.hf.checkpoint import Checkpoint
from reelcache.extract.media.frames import shot_boundaries
from reelcache.extract.weights import Origin
from reelcache.settings import require_within

if TYPE_CHECKING:
    from torch import nn

_MAX_SIDE = 1280  # Batches of larger frames would take gigabytes, and models look at fewer pixels anyway.
_SLIVER_SECONDS = 0.25
# A stop counts only between a plain word and a capital, so "Dr.", "U.S." and "1." end no sentence.
_SENTENCE_END = re.compile(r"""\b[a-z]{3,}[.!?]["”')]?(?=\s+[A-Z])|[。！？]""")


@dataclass(frozen=True, kw_only=True)
class Describe(Extractor):
    """What a vision-language model says of the video, or of each span or shot of it. Needs the hf extra.

    The model sees ``frames`` frames of the whole video or, with ``every``, of each span of that many seconds.
    With ``shots`` it sees as many of each shot.
    """

    type: ClassVar[str] = "text"
    shape: ClassVar[str] = "(spans,) of text"
    batch_rows: ClassVar[int] = 16
    half_precision: ClassVar[bool] = False  # Its rounding would make the words depend on the batch.
    traceable: ClassVar[bool] = False
    brief_trial: ClassVar[bool] = True

    model: str = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    frames: int = 4
    every: float | None = None
    shots: bool = field(default=False, metadata={FORMERLY: False})
    prompt: str = "Describe what happens in this video in one short sentence."
    max_tokens: int = 128
    weights: str | None = None

    def __post_init__(self) -> None:
        require_within(self, 1, 256, "frames")
        require_within(self, 0.1, 86_400, "every")
        require_within(self, 1, 2048, "max_tokens")
        if self.shots and self.every is not None:
            raise ValueError(
                f"every={self.every:g} and shots=true are two ways to part a video. Leave out one of them."
            )
        self.input()

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.model, self.weights, processor=True, tokenizer=True, chat=True)

    def origin(self) -> Origin:
        return self._checkpoint().origin

    def identity(self) -> dict[str, Any]:
        return {"shots_version": shot_boundaries.VERSION} if self.shots else {}

    def input(self) -> Windows:
        if self.shots:
            return ShotWindows(length=self.frames)
        if self.every is None:
            return Windows(length=self.frames, stride=None)
        return Windows(length=self.frames, stride=self.frames, fps=self.frames / self.every, tiled=True)

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        height, width = rows.shape[2:4]
        if (scale := _MAX_SIDE / max(height, width)) >= 1:
            return rows
        size = max(1, round(width * scale)), max(1, round(height * scale))
        return np.array(
            [[np.asarray(Image.fromarray(one).resize(size, Image.Resampling.LANCZOS)) for one in clip] for clip in rows]
        )

    def network(self) -> "nn.Module":
        from reelcache.extract.networks.hf.describer import Chat, DescriberNetwork

        checkpoint = self._checkpoint()
        if type(checkpoint.config) not in import_extra("transformers", extra="hf").MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise UsageError(f"{self.model} is a {checkpoint.config.model_type} model. Name an image-text-to-text one.")
        chat = Chat(checkpoint.part("AutoProcessor"), self.prompt)
        model = checkpoint.load("AutoModelForImageTextToText")
        return DescriberNetwork(model, chat, frames=self.frames, max_tokens=self.max_tokens)

    @cached_property
    def _tokenizer(self) -> Any:
        return self._checkpoint().part("AutoTokenizer")

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        rows = dict(fields)
        if not rows.pop("seen").all():
            raise ValueError("the model's processor refuses frames of its size. Scale the video, or name another model")
        if self.every is not None:
            rows = _without_sliver(rows, min(_SLIVER_SECONDS, self.every / 2))
        texts = [self._text(tokens, ended) for tokens, ended in zip(rows.pop("tokens"), rows.pop("ended"), strict=True)]
        return {"text": np.array(texts), **rows}

    def _text(self, tokens: np.ndarray, ended: bool) -> str:
        text = self._tokenizer.decode(tokens[tokens >= 0].tolist(), skip_special_tokens=True).strip()
        if not ended and not (text := whole_sentences(text)):
            raise ValueError(
                f"the model finished no sentence within max_tokens={self.max_tokens}. Raise that, or ask for less"
            )
        if not any(character.isalnum() for character in text):
            raise ValueError("the model's answer has no words. Try another prompt= or model=")
        return text


def whole_sentences(cut_text: str) -> str:
    """The text up to the last place where a sentence has surely ended."""
    for end in reversed(list(_SENTENCE_END.finditer(cut_text))):
        kept = cut_text[: end.end()]
        if kept.count('"') % 2 == 0 and kept.count("“") == kept.count("”") and kept.count("(") <= kept.count(")"):
            return kept
    return ""


def _without_sliver(rows: dict[str, np.ndarray], sliver_seconds: float) -> dict[str, np.ndarray]:
    """A last span that is too brief to describe joins the one before. Times are rounded to milliseconds."""
    starts, end = rows["times"], rows["end_times"][-1]
    count = len(starts) - 1 if len(starts) > 1 and end - starts[-1] <= sliver_seconds else len(starts)
    bounds = np.append(starts[:count], max(end, 0.001)).round(3)
    return {key: values[:count] for key, values in rows.items()} | {"times": bounds[:-1], "end_times": bounds[1:]}
