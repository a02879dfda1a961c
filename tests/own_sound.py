"""An extractor whose reader starts in a moment, as it needs neither pictures nor torch."""

from dataclasses import dataclass

from reelcache import Audio, Extractor


@dataclass(frozen=True)
class Peak(Extractor):
    def input(self):
        return Audio()

    def prepare(self, rows):
        return {"values": 32768 * rows.max(axis=1, keepdims=True)}
