"""Several captions of one item."""

from dataclasses import replace

from reelcache.errors import UsageError
from reelcache.runs.settings import MAX_BEAM, SearchSettings


def wide_enough(search: SearchSettings, count: int) -> SearchSettings:
    """The search that can give ``count`` captions. A consensus draws its own, and so keeps its beam."""
    if not 1 <= count <= MAX_BEAM:
        raise UsageError(f"--top {count} must be from 1 to {MAX_BEAM}.")
    return search if search.candidates else replace(search, beam=max(search.beam, count))
