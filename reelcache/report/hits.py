"""The page of a search's hits, each with its frames and its captions."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store, open_store
from reelcache.captions.times import Span
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.search.moments import Moment
from reelcache.extract.search.ranking import Match
from reelcache.extract.source_memory import remembered_sources
from reelcache.outputs import Location, OutputFile
from reelcache.privacy import last_part
from reelcache.report.footage import Footage, Shots, source_of
from reelcache.report.page import template

_SHOWN_CAPTIONS = 3


@dataclass(frozen=True)
class _Hit:
    result: Match | Moment
    span: Span | None
    frames: Shots
    captions: list[str]


class HitsPage:
    """Make it before the search, so that a refusal comes early. ``videos`` default to those that were extracted."""

    def __init__(self, store: Location, out: Location, *, videos: Sequence[str], overwrite: bool) -> None:
        if not os.fspath(out).lower().endswith((".html", ".htm")):
            raise UsageError(f"--out names the page to write and must end in .html, which {out} does not.")
        self._store = open_store(store)
        self._output = OutputFile(out, command="search", inputs=[store], overwrite=overwrite)
        self._footages = [Footage([source]) for source in videos]
        for source in () if videos else remembered_sources(store):
            with suppress(ReelcacheError, OSError):  # The folder may have been emptied since.
                self._footages.append(Footage([source]))

    def write(self, results: Sequence[Match | Moment], *, text: str | None, like: str | None) -> None:
        footages, notes = self._footages, self._store.annotations()
        hits = [_hit(self._store, result, notes.get(result.id, Annotation()), footages) for result in results]
        query = text if text is not None else f"Like {like if like in notes else last_part(like or '')}"
        page = template("hits.html").render(query=query, hits=hits, has_videos=bool(footages))
        self._output.write(page.encode(errors="backslashreplace"), holds=())


def _hit(store: Store, result: Match | Moment, note: Annotation, footages: Sequence[Footage]) -> _Hit:
    """A moment shows its best frame between one from near its start and one from near its end."""
    source = source_of(store, result.id, list(store))
    span, times, captions = None, None if result.seconds is None else [result.seconds], list(note.captions)
    if isinstance(result, Moment):
        span, offset = (result.start, result.end), (source and source.start_seconds) or 0
        start, best, end = (seconds - offset for seconds in (result.start, result.seconds, result.end))
        times = sorted({start + (end - start) / 6, best, end - (end - start) / 6})
        captions = [text for text, said in note.timed() if said is None or (said[0] < end and start < said[1])]
    tries = (footage.shots(result.id, source, times) for footage in footages if footage.find(result.id, source))
    found = list(tries) or [Shots(note="Its video is not at hand." if footages else "")]
    return _Hit(result, span, next((one for one in found if not one.note), found[0]), captions[:_SHOWN_CAPTIONS])
