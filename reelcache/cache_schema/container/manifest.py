"""A live store's ``reelcache.json``. It changes when a feature is added or removed, and not with each segment."""

import json
from dataclasses import dataclass, field

from reelcache.cache_schema import old_formats
from reelcache.cache_schema.container.files import Files
from reelcache.cache_schema.container.segments import SUFFIXES, Format
from reelcache.cache_schema.container.tables import FORMAT_VERSION, require_known_format
from reelcache.cache_schema.records import DamageError
from reelcache.seals import sealed

MANIFEST = "reelcache.json"
HOW_TO_RESTORE = (
    "Finish copying the store. If there is no other copy, `reelcache verify --accept-loss` makes a new one."
)


@dataclass(frozen=True)
class Manifest:
    """``claims`` has each name's highest number.

    Each generation after ``generation`` has a ticket, and with ``None`` no tickets are looked for. ``segments`` are
    the stems of those up to it, which an upgraded or repaired store begins with.
    """

    format: Format
    generation: int | None = 0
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
                None if saved["generation"] is None else int(saved["generation"]),
                frozenset(map(str, saved["segments"])),
                {name: int(number) for name, number in saved["claims"].items()},
                saved["reelcache_format"],
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DamageError(f"{root}/{MANIFEST} is damaged. {HOW_TO_RESTORE}") from error

    def to_bytes(self) -> bytes:
        listed = {"generation": self.generation, "segments": sorted(self.segments), "claims": self.claims}
        return json.dumps(sealed({"reelcache_format": FORMAT_VERSION, "container": self.format, **listed})).encode()
