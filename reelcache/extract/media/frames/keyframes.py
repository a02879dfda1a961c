"""Keeps the best-scoring frames of a stream, at a minimum distance from each other."""

import bisect
from typing import Generic, TypeVar

T = TypeVar("T")


class KeyframeRanking(Generic[T]):
    """Picks what sorting all entries by score and taking each that is ``gap`` or more from those taken would pick.

    Ties go to the earlier entry. Entries that can no longer win are forgotten as the stream goes on.
    """

    def __init__(self, count: int, gap: int) -> None:
        self.entries: dict[int, T] = {}
        self._count = count
        self._gap = max(gap, 1)
        self._ranks: list[tuple[float, int]] = []
        self._prune_at = 0

    def enter(self, index: int, score: float, entry: T) -> None:
        """Add the entry at ``index``, which must be above all earlier ones."""
        self.entries[index] = entry
        bisect.insort(self._ranks, (-score, index))
        if len(self._ranks) > self._prune_at:
            self._prune(settled=index + 1 - self._gap)
            self._prune_at = len(self._ranks) * 9 // 8

    def winners(self) -> list[tuple[int, T]]:
        """The chosen indices and entries in order, once the stream has ended."""
        self._prune(settled=max(self.entries, default=0))
        return sorted(self.entries.items())

    def _prune(self, settled: int) -> None:
        """Drop the losers, given that no later entry can come within the gap of an index up to ``settled``."""
        taken: list[int] = []
        undecided: list[int] = []
        kept = []
        # Each winner rules out at most 2 * (gap - 1) others, so no lower rank is ever reached.
        for rank in self._ranks[: self._count * (2 * self._gap - 1)]:
            index = rank[1]
            if len(taken) == self._count:
                break
            if not self._near(taken, index):
                bisect.insort(undecided if index > settled or self._near(undecided, index) else taken, index)
                kept.append(rank)
        self._ranks = kept
        self.entries = {index: self.entries[index] for _, index in kept}

    def _near(self, indices: list[int], index: int) -> bool:
        at = bisect.bisect_right(indices, index - self._gap)
        return at < len(indices) and indices[at] < index + self._gap
