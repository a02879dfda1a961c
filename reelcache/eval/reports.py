"""The results of scoring and of comparing."""

import csv
import io
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from reelcache.captions.cells import as_cell
from reelcache.errors import UsageError
from reelcache.outputs import Location, OutputFile

METRIC_LABELS = {
    **{f"Bleu_{order}": f"BLEU-{order}" for order in (1, 2, 3, 4)},
    **{"METEOR": "METEOR", "ROUGE_L": "ROUGE-L", "CIDEr": "CIDEr"},
}


@dataclass(frozen=True, kw_only=True)
class ScoreReport:
    """Scores as fractions under pycocoevalcap's keys, with their bootstrap 95% intervals and what they cover.

    ``captions`` and each array of ``per_item`` follow ``ids``. ``missing`` ids have references but no prediction,
    ``extra`` ids the reverse, and ``repeated`` ids have several predictions, of which the first was scored.
    ``tokens`` says what the references were split into: ``words``, ``characters`` or ``words and characters``.
    """

    corpus: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    split: str | None
    split_items: int
    warnings: list[str]
    ids: list[str] = field(repr=False)
    captions: list[str] = field(repr=False)
    per_item: dict[str, np.ndarray] = field(repr=False)
    missing: list[str] = field(repr=False)
    extra: list[str] = field(repr=False)
    repeated: list[str] = field(repr=False)
    tokens: str = "words"

    @property
    def items(self) -> int:
        """How many items the scores cover."""
        return len(self.ids)

    def to_json(self) -> dict[str, Any]:
        return {
            **self.corpus,
            "items": self.items,
            "split": self.split,
            "split_items": self.split_items,
            "tokens": self.tokens,
            "intervals": {key: list(ends) for key, ends in self.intervals.items()},
            "missing": self.missing,
            "extra": self.extra,
            "repeated": self.repeated,
            "warnings": self.warnings,
        }

    def write_per_item(self, path: Location, *, overwrite: bool = False) -> None:
        """Write a CSV of each item's id, caption and scores, whose text stays text in a spreadsheet."""
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["id", "caption", *self.per_item])
        columns = (values.tolist() for values in self.per_item.values())
        writer.writerows(zip(map(as_cell, self.ids), map(as_cell, self.captions), *columns, strict=True))
        # Excel reads UTF-8 only after a byte-order mark.
        per_item_file(path, overwrite=overwrite).write(text.getvalue().encode("utf-8-sig"), holds=self.ids)


def per_item_file(path: Location, *, inputs: Iterable[Location | None] = (), overwrite: bool) -> OutputFile:
    """The checked place for a table of each item's scores."""
    output = OutputFile(path, command="score", inputs=inputs, overwrite=overwrite)
    if output.path.suffix.lower() != ".csv":
        raise UsageError(f"--per-item {path} must end in .csv.")
    return output


@dataclass(frozen=True)
class Difference:
    """One metric of two systems. ``difference`` is ``b - a``, and is beyond noise if its 95% interval excludes 0."""

    a: float
    b: float
    difference: float
    interval: tuple[float, float]
    p_value: float
    beyond_noise: bool


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two systems on the ``items`` that both have captioned."""

    metrics: dict[str, Difference]
    items: int
    split: str | None
    split_items: int
    warnings: list[str]
    tokens: str = "words"

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        return fields.pop("metrics") | fields
