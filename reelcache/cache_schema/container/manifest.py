"""A live store's ``reelcache.json``, which names its files, so that a copy that lacks any is noticed."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from reelcache.atomic import create_once, replace_file
from reelcache.cache_schema import old_formats
from reelcache.cache_schema.container.files import Files
from reelcache.cache_schema.container.segments import SUFFIXES, Format
from reelcache.cache_schema.container.tables import FORMAT_VERSION, require_known_format
from reelcache.cache_schema.records import DamageError
from reelcache.seals import sealed

MANIFEST = "reelcache.json"


@dataclass(frozen=True)
class Manifest:
    """``segments`` are stems, and ``claims`` each name's highest number."""

    format: Format
    segments: frozenset[str] = frozenset()
    claims: dict[str, int] = field(default_factory=dict)
    version: int = FORMAT_VERSION

    @classmethod
    def read(cls, files: Files, root: str) -> "Manifest":
        data = files.read(f"{root}/{MANIFEST}")
        try:
            require_known_format((saved := json.loads(data))["reelcache_format"], f"{root}/{MANIFEST}")
            saved = old_formats.manifest_content(saved)
            return cls(
                {format: format for format in SUFFIXES}[saved["container"]],
                frozenset(map(str, saved["segments"])),
                {name: int(number) for name, number in saved["claims"].items()},
                saved["reelcache_format"],
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DamageError(f"{root}/{MANIFEST} is damaged. {HOW_TO_RESTORE}") from error

    def write(self, root: Path) -> None:
        replace_file(root / MANIFEST, self._content())

    def create(self, root: Path) -> None:
        create_once(root / MANIFEST, self._content())

    def _content(self) -> bytes:
        listed = {"segments": sorted(self.segments), "claims": self.claims}
        return json.dumps(sealed({"reelcache_format": FORMAT_VERSION, "container": self.format, **listed})).encode()


HOW_TO_RESTORE = (
    "Finish copying the store. If there is no other copy, `reelcache verify --accept-loss` makes a new one."
)
