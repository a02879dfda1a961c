"""What a store knows about an item beside its arrays."""

from dataclasses import dataclass, field
from typing import Literal

from reelcache.captions.times import Span
from reelcache.errors import ReelcacheError
from reelcache.seals import digest

Status = Literal["ok", "absent", "failed"]
STATUSES: tuple[Status, ...] = ("ok", "absent", "failed")
OK, ABSENT, FAILED = range(3)

DAMAGED = "damaged in store"
"""How the reason of a failure starts when the item was once stored and then lost."""

TRIED_WITH = "\nTried with: "
"""In a stored reason, this comes between the words for the user and the versions that met the failure."""


class DamageError(ReelcacheError):
    """Stored bytes are missing, or are not the ones that were written."""


@dataclass(frozen=True)
class Source:
    """What an item was made from. ``path`` is relative; a derived item's ``hash`` is its input's checksum.

    ``folder`` is a digest of the file's folder. It tells an edited file from another of the same name.
    ``revision`` counts the fixes that the code which read it had. ``frame_rate`` is that given to a folder of frames.
    """

    size: int = 0
    mtime_ns: int = 0
    hash: str = ""
    path: str = ""
    start_seconds: float | None = None
    end_seconds: float | None = None
    folder: str = field(default="", compare=False, repr=False)
    revision: int = field(default=0, compare=False, repr=False)
    frame_rate: float | None = field(default=None, repr=False)

    @property
    def content_hash(self) -> str:
        """The hash without the marks that say how the file was read."""
        return self.hash.partition("+")[0]

    @property
    def content(self) -> tuple[str, float | None, float | None]:
        """Equal for the same part of the same file, whatever it is called."""
        return self.content_hash, self.start_seconds, self.end_seconds


@dataclass(frozen=True)
class Record:
    """The outcome for one item of one feature.

    ``absent`` means that there is nothing to extract, as with the audio of a silent film. ``partial`` means that
    only part of the source could be read. ``checksum`` covers all fields, and is empty unless the status is ``ok``.
    ``tried_with`` names the versions of the software that failed on the source, where that is known.
    """

    status: Status
    source: Source
    reason: str = ""
    partial: bool = False
    checksum: str = ""
    tried_with: str = ""


@dataclass(frozen=True, slots=True)
class Annotation:
    """An item's captions, split and category. ``source_id`` is its id in the caption file, where that differs.

    ``spans`` is empty, or has for each caption its start and end in seconds, or ``None`` if it is of the whole item.
    ``origins`` is empty, or has for each caption a digest of where its file lay, or 0 if that is not known.
    ``written_by`` names the model that wrote the captions, if they are a feature's text or an export of that.
    ``split_by`` is "copy" if the split was drawn for a copy of the item, and not for the item itself.
    """

    captions: tuple[str, ...] = ()
    split: str | None = None
    category: str | None = None
    source_id: str | int | None = None
    spans: tuple[Span | None, ...] = ()
    origins: tuple[int, ...] = field(default=(), compare=False, repr=False)
    written_by: str | None = field(default=None, repr=False)
    split_by: str | None = field(default=None, repr=False)

    def timed(self) -> list[tuple[str, Span | None]]:
        """Each caption with its span."""
        return list(zip(self.captions, self.spans or [None] * len(self.captions), strict=True))

    def updated_by(self, newer: "Annotation") -> "Annotation":
        """Each part that ``newer`` has replaces this one's. Spans go with their captions."""
        said = newer if newer.captions else self
        source_id = self.source_id if newer.source_id is None else newer.source_id
        split, category = newer.split or self.split, newer.category or self.category
        why = (newer if newer.split else self).split_by
        return Annotation(said.captions, split, category, source_id, said.spans, said.origins, said.written_by, why)

    def in_split(self, split: str | None, *, by_copy: bool = False) -> "Annotation":
        """As ``dataclasses.replace``, which takes several times as long."""
        why = "copy" if split and by_copy else None
        if split == self.split and why == self.split_by:
            return self
        return Annotation(
            self.captions, split, self.category, self.source_id, self.spans, self.origins, self.written_by, why
        )

    def digest(self) -> str:
        """A feature that is computed from the annotation stores this, and goes stale when it changes."""
        spans = [span and [float(seconds) for seconds in span] for span in self.spans]
        return digest([self.captions, self.split, self.category, self.source_id, spans])


NO_ANNOTATION = Annotation()
"""Storing this under a name deletes its annotation."""
