"""Writes the captions of new files as subtitles or as a table, in which their text stays text."""

import csv
import html
import io
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reelcache.captions.cells import as_cell
from reelcache.errors import UsageError
from reelcache.extract.media.events import Clip
from reelcache.outputs import Location, OutputFile
from reelcache.train.predict import ScoredCaption

SUBTITLES = (".vtt", ".srt")
_FORMATS = (*SUBTITLES, ".csv", ".json")
# SRT has no escapes. An invisible word joiner keeps a player from seeing a tag, a style or a line of times.
_SRT_MARKUP = re.compile(r"[<{\\]|&(?=#?\w+;)|--(?=>)")


@dataclass(frozen=True)
class Cue:
    """The caption of the item ``id`` from ``start`` to ``end``, in seconds from that item's start."""

    id: str
    start: float
    end: float
    caption: str


@dataclass(frozen=True)
class Captioned:
    """Each file is in ``captions`` or, with why it has none, in ``failures``.

    A file goes by its path as it was given, and an entry of a list or a store by its id. With ``every``, ``captions``
    has each piece as ``NAME@START-END``, and ``cues`` has the same with the name and the times apart. With ``top``,
    that has under the same names as ``captions`` the pairs of ``caption`` and ``score``, best first.
    """

    captions: dict[str, str]
    failures: dict[str, str]
    cues: list[Cue] = field(default_factory=list)
    top: dict[str, list[ScoredCaption]] = field(default_factory=dict)

    def to_json(self) -> Mapping[str, Any]:
        if self.top:
            return {name: [one._asdict() for one in ranked] for name, ranked in self.top.items()}
        return _by_item(self.cues) if self.cues else self.captions


def check_output(out: Path, inputs: Sequence[Location], clips: Mapping[str, Clip], *, overwrite: bool) -> OutputFile:
    if out.suffix.lower() not in _FORMATS:
        raise UsageError(f"--out {out} must end in one of {', '.join(_FORMATS)}.")
    if out.suffix.lower() in SUBTITLES and (count := len({os.path.realpath(one.path) for one in clips.values()})) > 1:
        raise UsageError(f"{out} holds the subtitles of one video, not of {count:,}. Name one, or write .csv or .json.")
    inputs = [*inputs, *(clip.path for clip in clips.values())]
    return OutputFile(out, command="caption", holds=map(_place, clips.values()), inputs=inputs, overwrite=overwrite)


def _place(clip: Clip) -> str:
    return f"{os.path.realpath(clip.path)}@{clip.start_seconds}-{clip.end_seconds}"


def write_captions(out: OutputFile, result: Captioned, clips: Mapping[str, Clip]) -> None:
    """Tables have the ``top`` captions if there are any, or else the ``cues``, or else the ``captions``."""
    if (suffix := out.path.suffix.lower()) == ".json":
        text = json.dumps(result.to_json(), indent=1, ensure_ascii=False) + "\n"
    else:
        text = _table(result) if suffix == ".csv" else _subtitles(result.cues, clips, web=suffix == ".vtt")
    out.write(text.encode(), holds=(_place(clips[name]) for name in {cue.id for cue in result.cues} or result.captions))


def _by_item(cues: Sequence[Cue]) -> dict[str, list[dict[str, object]]]:
    grouped: dict[str, list[dict[str, object]]] = {}
    for cue in cues:
        grouped.setdefault(cue.id, []).append({"start": cue.start, "end": cue.end, "caption": cue.caption})
    return grouped


def _table(result: Captioned) -> str:
    rows: list[Iterable[object]]
    if result.top:
        rows = [("id", "caption", "score"), *((name, *one) for name, ranked in result.top.items() for one in ranked)]
    elif result.cues:
        rows = [("id", "start", "end", "caption"), *(vars(cue).values() for cue in result.cues)]
    else:
        rows = [("id", "caption"), *result.captions.items()]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow(as_cell(cell) if isinstance(cell, str) else cell for cell in row)
    return "\ufeff" + text.getvalue()  # Excel reads UTF-8 only after a byte-order mark.


def _subtitles(cues: Sequence[Cue], clips: Mapping[str, Clip], *, web: bool) -> str:
    """Players count from the start of the file, of which an item may be a part."""
    timed = sorted(
        (cue.start + offset, cue.end + offset, text)
        for cue in cues
        for offset in [clips[cue.id].start_seconds or 0]
        if (text := " ".join(cue.caption.replace("\0", " ").split()))
    )
    blocks = ["WEBVTT\n\n"] if web else []
    for number, (start, end, text) in enumerate(timed, start=1):
        times = f"{_clock(start)} --> {_clock(end)}"
        if web:
            inert = html.escape(text, quote=False).replace("\\", "\\\u2060")  # ffmpeg passes \N on as a line break.
            blocks.append(f"{times}\n{inert}\n\n")
        else:
            inert = _SRT_MARKUP.sub("\\g<0>\u2060", text)
            blocks.append(f"{number}\n{times.replace('.', ',')}\n{inert}\n\n")
    return "".join(blocks)


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
