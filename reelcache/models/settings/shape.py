"""The settings that shape every captioner."""

from dataclasses import dataclass

from reelcache.settings import require_within


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    hidden: int = 512
    dropout: float = 0.5
    standardise: bool = True
    attention: bool = False
    attention_frames: int = 16
    word_prior: bool = False
    retrieve: int = 0
    min_count: int | None = None
    max_words: int = 28

    @property
    def hinted(self) -> bool:
        return self.word_prior or self.retrieve > 0

    def __post_init__(self) -> None:
        require_within(self, 8, 8192, "hidden")
        require_within(self, 0, 0.95, "dropout")
        require_within(self, 1, 1000, "attention_frames", "min_count")
        require_within(self, 0, 100, "retrieve")
        require_within(self, 1, 200, "max_words")
        if self.hidden % 8:
            raise ValueError(f"hidden={self.hidden} must be a multiple of 8.")
