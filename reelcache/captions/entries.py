"""What a caption file says, whatever its format."""

import difflib
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from reelcache.captions.times import Span
from reelcache.errors import ReelcacheError

MAX_CAPTION_CHARACTERS = 10_000
MAX_ID_CHARACTERS = 4096

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(slots=True)
class CaptionEntry:
    """One id's captions in file order, empty ones included. ``number`` is its integer id in COCO's sense.

    ``spans`` is empty, or has for each caption its start and end, or ``None`` if it is of the whole item.
    ``written_by`` names the model that wrote the captions, if the file says that one did.
    """

    captions: list[str] = field(default_factory=list)
    split: str | None = None
    category: str | None = None
    number: int | None = None
    spans: list[Span | None] = field(default_factory=list)
    written_by: str | None = None

    def timed(self) -> list[tuple[str, Span | None]]:
        """The captions that are not empty, each with its span."""
        spans = self.spans or [None] * len(self.captions)
        return [(caption, span) for caption, span in zip(self.captions, spans, strict=True) if caption]


@dataclass
class CaptionFile:
    """``entries`` is keyed by the id as written. ``names_clips`` is set where those ids are surely no aliases.

    ``prefix`` is the subfolder of a file that lies beside its media. ``subtitles``, which include transcripts, and a
    ``sidecar`` are named after their item.
    """

    name: str
    entries: dict[str, CaptionEntry] = field(default_factory=dict)
    not_english: int = 0
    names_clips: bool = False
    subtitles: bool = False
    sidecar: bool = False
    prefix: str = ""
    warnings: list[str] = field(default_factory=list)
    _backwards: list[tuple[str, Span]] = field(default_factory=list)

    @property
    def of_one_item(self) -> bool:
        return self.subtitles or self.sidecar

    def error(self, where: str, problem: str) -> ReelcacheError:
        return ReelcacheError(f"{self.name}, {where}: {problem}")

    def add(
        self,
        where: str,
        item: str,
        captions: list[str],
        split: str = "",
        category: str = "",
        spans: Sequence[Span | None] = (),
        written_by: str = "",
    ) -> CaptionEntry:
        """Check and add one row or record, which messages call ``where``."""
        item = item.strip()
        if not 0 < len(item) <= MAX_ID_CHARACTERS or "\n" in item:
            raise self.error(where, f"expected an id of 1 to {MAX_ID_CHARACTERS:,} characters on one line.")
        for text in (item, category, written_by, *captions):
            if len(text) > MAX_CAPTION_CHARACTERS:
                raise self.error(
                    where, f"a caption has {len(text):,} characters, over the limit of {MAX_CAPTION_CHARACTERS:,}."
                )
            if "\0" in text or (not text.isascii() and _SURROGATE.search(text)):
                raise self.error(where, f"{text[:60]!r} holds an escape that is not a character. Remove it.")
        entry = self.entries.get(item) or self.entries.setdefault(item, CaptionEntry())
        if (written_by or entry.written_by) and any(map(tidy, captions)):
            model = tidy(written_by) or None
            if any(entry.captions) and entry.written_by != model:
                problem = two_authors(item, entry.written_by, model)
                raise self.error(where, f"{problem} Keep one, or give both the same written_by.")
            entry.written_by = model
        if spans or entry.spans:
            self._add_timed(where, entry, captions, spans or [None] * len(captions))
        else:
            entry.captions += map(tidy, captions)
        if category:
            entry.category = unicodedata.normalize("NFC", category.strip()) or entry.category
        if split.strip():
            try:
                split = split_name(split)
            except ValueError as error:
                raise self.error(where, str(error)) from None
            if entry.split not in (None, split):
                raise self.error(where, f"{item!r} is in both the {entry.split} and the {split} split. Keep one.")
            entry.split = split
        return entry

    def _add_timed(self, where: str, entry: CaptionEntry, captions: list[str], spans: Sequence[Span | None]) -> None:
        for caption, span in zip(captions, spans, strict=True):
            if span and span[1] < span[0]:
                self._backwards.append((where, span))
                continue
            if span or entry.spans:
                entry.spans += [*[None] * (len(entry.captions) - len(entry.spans)), span]
            entry.captions.append(tidy(caption))

    def split_by_name(self) -> str | None:
        """The split that the file's name gives, if its rows give none."""
        if self.of_one_item or any(entry.split for entry in self.entries.values()):
            return None
        return split_in_file_name(self.name)

    def require_ordered_spans(self) -> None:
        """Refuse captions that end before they start, unless they are as rare as in ActivityNet's own files."""
        if not self._backwards:
            return
        where, (start, end) = self._backwards[0]
        if 1000 * len(self._backwards) > sum(len(entry.spans) for entry in self.entries.values()):
            raise self.error(where, f"the end, {end:g} s, is before the start, {start:g} s.")
        self.warnings.append(
            f"{self.name}: passed over {len(self._backwards):,} captions that end before they start, as at {where}."
        )


def two_authors(item: str, one: str | None, other: str | None) -> str:
    """The start of a refusal, as a store has one mark for all captions of an item."""
    first, second = (f"the model {model!r}" if model else "people" for model in (one, other))
    return f"{item!r} has captions by {first} and by {second}, and an item's captions cannot be of both."


def tidy(caption: str) -> str:
    """With single spaces, and with accents in one form, so that a word typed on any system is the same word."""
    if caption.isascii() and caption.isprintable() and "  " not in caption:
        return caption.strip()
    return unicodedata.normalize("NFC", " ".join(caption.split()))


def split_name(written: str) -> str:
    """``train``, ``val`` or ``test`` for their usual spellings. Other names pass, unless they look like slips."""
    name = written.strip()
    if name.lower() in SPLIT_NAMES:
        return SPLIT_NAMES[name.lower()]
    if not re.fullmatch(r"\w[\w.+-]{0,63}(?<!\.)", name):
        raise ValueError(f"{name[:60]!r} is not a split's name. If it is part of a caption, put the caption in quotes.")
    nearest = difflib.get_close_matches(name.lower(), SPLIT_NAMES, n=1, cutoff=0.75)
    if nearest and name.isalpha() and not name.lower().startswith(("train", "val", "test")):
        raise ValueError(f"unknown split {name!r}. Did you mean {SPLIT_NAMES[nearest[0]]!r}?")
    return name


def split_in_file_name(path: str) -> str | None:
    """The split that ``Flickr_8k.devImages.txt`` or ``test/metadata.csv`` stands for, if it names exactly one."""
    if PurePath(path).stem == "metadata":
        return SPLIT_NAMES.get(PurePath(os.path.abspath(path)).parent.name.lower())
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", PurePath(path).stem)
    named = {SPLIT_NAMES[word.lower()] for word in words if word.lower() in SPLIT_NAMES}
    return named.pop() if len(named) == 1 else None
