"""File names that say which frame of which item an exported image is.

The detector opens every file in its folder as an image, so a manifest cannot travel with them.
"""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

_UNSAFE = re.compile(r'^\.|[\x00-\x1f%/\\:*?"<>|]')
_NAME = re.compile(r"(.+)@(\d+)of(\d+)@(-?\d+\.?\d*(?:e[+-]\d+)?)s@([1-9]\d*)x([1-9]\d*)\.jpg")


@dataclass(frozen=True)
class Keyframe:
    """Frame ``number`` of an item's ``count``, from 1."""

    item_id: str
    number: int
    count: int
    seconds: float
    width: int
    height: int

    @property
    def file_name(self) -> str:
        safe_id = _UNSAFE.sub(lambda match: quote(match[0], safe="").replace(".", "%2E"), self.item_id)
        return f"{safe_id}@{self.number:02}of{self.count:02}@{self.seconds!r}s@{self.width}x{self.height}.jpg"

    @classmethod
    def parse(cls, file_name: str) -> "Keyframe | None":
        match = _NAME.fullmatch(file_name)
        if match is None or not 1 <= int(match[2]) <= int(match[3]):
            return None
        return cls(unquote(match[1]), int(match[2]), int(match[3]), float(match[4]), int(match[5]), int(match[6]))
