"""Timed captions in SRT and WebVTT. The file's name is the item's id."""

import html
import re
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from reelcache.captions.entries import CaptionFile
from reelcache.captions.times import Span, parse_seconds
from reelcache.errors import ReelcacheError

EXTENSIONS = (".srt", ".vtt")
_CLOCK = r"\d{1,4}:\d\d?(?::\d\d?)?(?:[.,]\d+)?"
_TIMING = re.compile(rf"({_CLOCK})\s*-->\s*({_CLOCK})(?:\s.*)?")
_BROKEN_TIMING = re.compile(r"-?\d+:\d\S{0,20}\s*[-–—]+\s*>|\d+:\d\d:\d\d[.,]\d{3}\b|\S{0,20}\s*-->\s*\d+:\d")
_VTT_BLOCK = re.compile(r"(?:WEBVTT|NOTE)(?:\s.*)?|STYLE|REGION")
# Ruby text spells out the characters before it.
_VTT_MARKUP = re.compile(r"<rt>[^<]*|</?(?:[cibuv]|ruby|rt|lang|font)(?:[. \t][^<>]*)?>|<\d[\d:.]*>")
_SRT_MARKUP = re.compile(r"(?i)</?(?:[ibus]|font(?:\s[^<>]*)?)>|\{\\[^{}]*\}")
# A file's language, as in clip.en, clip.deu, clip.pt-BR.forced or, with YouTube's track, clip.en-aB3x9QwErTy.
_LONG_CODES = "ara chi deu dut eng fil fra fre ger hin ita jpn kor nld pol por rus spa swe tur ukr vie yue zho"
_LANGUAGE = re.compile(
    rf"(?<=.)\.(?:[a-z]{{2}}|{_LONG_CODES.replace(' ', '|')})(?:[-_][A-Za-z0-9]{{2,4}}){{,3}}(?:-[\w-]{{11}})?"
    r"(?:\.(?:forced|sdh|cc|default))?$"
)
_MAX_ROLLING_LINES = 4
_HOLD_SECONDS = 0.05  # YouTube shows a finished line alone for 10 ms, before the next one rolls in.


class _Cue(NamedTuple):
    line: int
    span: Span
    lines: list[str]


def without_language(stem: str) -> str:
    return _LANGUAGE.sub("", stem)


def is_subtitles(text: str, name: str) -> bool:
    start = rf"\s*(?:WEBVTT|(?:\d+\s+)?{_CLOCK} *-->)"
    return name.lower().endswith(EXTENSIONS) or bool(re.match(start, text[:200]))


def read_subtitles(text: str, name: str) -> CaptionFile:
    """Each cue's lines become one caption, without their markup."""
    found = CaptionFile(name, subtitles=True)
    vtt = text.lstrip().startswith("WEBVTT") or name.lower().endswith(".vtt")
    cues = [cue._replace(lines=_plain_lines(cue.lines, vtt=vtt)) for cue in _cues(found, text, vtt=vtt)]
    for line, span, lines in _unrolled(cues) if _is_rolling(cues) else cues:
        found.add(f"line {line}", PurePath(name).stem, [" ".join(lines)], spans=[span])
    if not found.entries:
        raise ReelcacheError(f"{name} has no captions: no line is like '00:00:01.000 --> 00:00:03.500'.")
    found.require_ordered_spans()
    return found


def _plain_lines(lines: list[str], *, vtt: bool) -> list[str]:
    said = "\n".join(lines)
    said = html.unescape(_VTT_MARKUP.sub("", said)) if vtt else _SRT_MARKUP.sub("", said)
    said = said.replace("\u2060", "")  # The word joiner with which `caption` keeps a player from seeing markup.
    return [" ".join(line.split()) for line in said.split("\n") if line.strip()]


def _kept_lines(before: _Cue, cue: _Cue) -> int:
    """How many of the cue's first lines were the last ones on the screen just before."""
    if cue.span[0] - before.span[1] > _HOLD_SECONDS:
        return 0
    most = len(cue.lines) if len(cue.lines) == 1 or _is_brief(cue) else len(cue.lines) - 1
    counts = range(min(most, len(before.lines), _MAX_ROLLING_LINES), 0, -1)
    return next((count for count in counts if before.lines[-count:] == cue.lines[:count]), 0)


def _is_brief(cue: _Cue) -> bool:
    return cue.span[1] - cue.span[0] <= _HOLD_SECONDS


def _is_rolling(cues: list[_Cue]) -> bool:
    """Whether lines move up to make room for new ones, as in live and automatic subtitles. A refrain does not."""
    kept = [(cue, _kept_lines(before, cue)) for before, cue in pairwise(cues) if cue.lines]
    if any(count == len(cue.lines) and _is_brief(cue) for cue, count in kept):
        return True
    return sum(0 < count < len(cue.lines) for cue, count in kept) > len(kept) / 2


def _unrolled(cues: list[_Cue]) -> list[_Cue]:
    """Each line once, from when it appears until the next one does."""
    once = [cues[0]] if cues[0].lines else []
    for before, cue in pairwise(cues):
        if new := cue.lines[_kept_lines(before, cue) :]:
            once.append(cue._replace(lines=new))
        elif cue.lines:
            once[-1] = once[-1]._replace(span=(once[-1].span[0], cue.span[1]))
    return once


def _cues(found: CaptionFile, text: str, *, vtt: bool) -> list[_Cue]:
    """Each cue's line number, span and text. A blank line too many or too few loses nothing."""
    cues: list[_Cue] = []
    said: list[str] = []
    in_block, in_comment, numbered = 0, False, False
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        in_block = in_block + 1 if line else 0
        if timing := _TIMING.fullmatch(line):
            counter = bool(said) and said[-1].isdigit()
            numbered = numbered if cues else counter
            if (numbered and counter and (in_block > 1 or not vtt)) or (vtt and in_block == 2 and not in_comment):
                del said[-1:]
            try:
                span = parse_seconds(timing[1]), parse_seconds(timing[2])
            except ValueError as error:
                raise found.error(f"line {number}", str(error)) from None
            said, in_comment = [], False
            cues.append(_Cue(number, span, said))
        elif in_block <= 1 or not in_comment:
            in_comment = vtt and in_block == 1 and bool(_VTT_BLOCK.fullmatch(line))
            if _BROKEN_TIMING.match(line) and not in_comment:
                problem = f"expected times such as '00:00:01.000 --> 00:00:03.500', but found {line[:60]!r}."
                raise found.error(f"line {number}", problem)
            if line and not in_comment:
                said.append(line)
    return cues
