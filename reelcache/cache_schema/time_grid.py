"""Brings features of different rates onto one grid of times."""

from collections.abc import Mapping

import numpy as np

from reelcache.captions.times import Span

ItemArrays = dict[str, np.ndarray]
_SLACK_CELLS = 1e-6  # A stored time is a rounded ratio, and must not fall just short of the cell that begins at it.


def on_one_grid(items: Mapping[str, ItemArrays], fps: float, span: Span | None = None) -> dict[str, ItemArrays]:
    """Give each feature of one item a row for every ``1 / fps`` seconds, up to the latest row of any of them.

    A cell is the mean of the rows whose times fall in it. With none it repeats the last row before it or, at the
    start, the first row. A feature without rows stays without. The grid of a ``span`` begins at its start, and a
    row outside it counts for the nearest cell.
    """
    start = span[0] if span else 0
    cells = {name: np.floor((item["times"] - start) * fps + _SLACK_CELLS) for name, item in items.items()}
    if span:
        last = max(0, np.ceil((span[1] - start) * fps - _SLACK_CELLS) - 1)
        cells = {name: found.clip(0, last) for name, found in cells.items()}
    count = 1 + max((int(found.max()) for found in cells.values() if len(found)), default=0)
    times, gridded = start + np.arange(count) / fps, dict(items)
    for name, item in items.items():
        if len(cells[name]):
            order = np.argsort(item["times"], kind="stable")
            rows = {key: _in_cells(values[order], cells[name][order], count) for key, values in item.items()}
            gridded[name] = rows | {"times": times}
    return gridded


def _in_cells(rows: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
    starts, stops = np.searchsorted(cells, np.arange(count)), np.searchsorted(cells, np.arange(count), "right")
    gridded = rows[(stops - 1).clip(0)]
    if rows.dtype.kind == "f":  # Other numbers may be labels, which have no mean.
        for cell in np.flatnonzero(stops - starts > 1):
            gridded[cell] = rows[starts[cell] : stops[cell]].mean(axis=0, dtype=np.float64)
    return gridded
