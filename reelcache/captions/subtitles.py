"""Timed captions in SRT and WebVTT. The file's name is the item's id."""

import html
import re
from pathlib import PurePath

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


def is_subtitles(text: str, name: str) -> bool:
    start = rf"\s*(?:WEBVTT|(?:\d+\s+)?{_CLOCK} *-->)"
    return name.lower().endswith(EXTENSIONS) or bool(re.match(start, text[:200]))


def read_subtitles(text: str, name: str) -> CaptionFile:
    """Each cue's lines become one caption, without their markup."""
    found = CaptionFile(name, subtitles=True)
    vtt = text.lstrip().startswith("WEBVTT") or name.lower().endswith(".vtt")
    for line, span, lines in _cues(found, text, vtt=vtt):
        said = " ".join(lines)
        said = html.unescape(_VTT_MARKUP.sub("", said)) if vtt else _SRT_MARKUP.sub("", said)
        found.add(f"line {line}", PurePath(name).stem, [said], spans=[span])
    if not found.entries:
        raise ReelcacheError(f"{name} has no captions: no line is like '00:00:01.000 --> 00:00:03.500'.")
    found.require_ordered_spans()
    return found


def _cues(found: CaptionFile, text: str, *, vtt: bool) -> list[tuple[int, Span, list[str]]]:
    """Each cue's line number, span and text. A blank line too many or too few loses nothing."""
    cues: list[tuple[int, Span, list[str]]] = []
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
            cues.append((number, span, said))
        elif in_block <= 1 or not in_comment:
            in_comment = vtt and in_block == 1 and bool(_VTT_BLOCK.fullmatch(line))
            if _BROKEN_TIMING.match(line) and not in_comment:
                problem = f"expected times such as '00:00:01.000 --> 00:00:03.500', but found {line[:60]!r}."
                raise found.error(f"line {number}", problem)
            if line and not in_comment:
                said.append(line)
    return cues
