"""What an extraction tells of itself, as it goes and at its end."""

from dataclasses import dataclass, field

from reelcache.extract.runtime.outcome import OnSettled, Outcome
from reelcache.progress import Progress


@dataclass
class ExtractionSummary:
    """What an extraction did or, for a dry run, would do."""

    items: int = 0
    due: dict[str, int] = field(default_factory=dict)  # feature -> items that lacked it
    failures: dict[str, dict[str, str]] = field(default_factory=dict)  # item -> feature -> reason
    not_retried: int = 0  # items among the failures that failed in an earlier run
    partial: list[str] = field(default_factory=list)
    estimated_bytes: dict[str, int] = field(default_factory=dict)  # dry runs only
    seconds: float = 0.0
    pace: str = ""
    vanished: list[str] = field(default_factory=list)  # stored items that the given folders and lists no longer have
    withdrawn: list[str] = field(default_factory=list)  # items of the sources that were left out for that reason
    not_media: list[str] = field(default_factory=list)  # the folders' files that are no items, by their extension
    uncounted: list[str] = field(default_factory=list)  # dry runs only: archives that would have to be fetched whole

    def counter(self, progress: Progress, task: str, total: int, unlisted_bytes: int = 0) -> OnSettled:
        """How many more than ``total`` the unlisted archives hold is judged by the sizes of the files so far."""
        settled: set[str] = set()
        settled_bytes = 0
        progress(task, 0, total + bool(unlisted_bytes))

        def on_settled(outcome: Outcome) -> None:
            nonlocal settled_bytes
            self.note(outcome)
            if outcome.receipt is None:
                settled.add(outcome.item_id)
                settled_bytes += outcome.source_bytes
                more = len(settled) * unlisted_bytes // max(1, settled_bytes)
                progress(task, len(settled), max(total + more, len(settled) + bool(unlisted_bytes)))

        return on_settled

    def note(self, outcome: Outcome) -> None:
        if outcome.partial:
            self.partial.append(outcome.item_id)
        if outcome.withdrawn:
            self.withdrawn.append(outcome.item_id)
        self.not_retried += outcome.failed_before
        if outcome.failures:
            self.failures.setdefault(outcome.item_id, {}).update(outcome.failures)
