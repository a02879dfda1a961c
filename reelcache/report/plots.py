"""Lays out line charts, which the page draws as inline SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

LEFT, RIGHT, TOP, BOTTOM = 40, 250, 10, 150
_MAX_POINTS = 400

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    colour: int
    points: Markup
    marked: Point | None


@dataclass(frozen=True)
class Chart:
    """Everything is in the picture's coordinates; ticks map their labels to them."""

    title: str
    lines: list[Line]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]


def chart(title: str, series: Mapping[int, Sequence[Point]], marked: Mapping[int, float]) -> Chart | None:
    """Put each colour's (epoch, value) points on shared axes, with a dot at its ``marked`` epoch."""
    finite = {colour: [point for point in points if math.isfinite(point[1])] for colour, points in series.items()}
    if not any(finite.values()):
        return None
    epochs, values = zip(*(point for points in finite.values() for point in points), strict=True)
    x_ticks, y_ticks = _ticks(0, max(epochs), least_step=1), _ticks(min(values), max(values), least_step=1e-3)

    def place(epoch: float, value: float) -> Point:
        x = np.interp(epoch, (x_ticks[0], x_ticks[-1]), (LEFT, RIGHT))
        return round(float(x), 1), round(float(np.interp(value, (y_ticks[0], y_ticks[-1]), (BOTTOM, TOP))), 1)

    lines = []
    for colour, points in finite.items():
        if points:
            # The last point is always drawn, and so a lone one makes a line of no length, which shows as a dot.
            drawn = [*points[:: math.ceil(len(points) / _MAX_POINTS)], points[-1]]
            dot = next((place(*point) for point in points if point[0] == marked.get(colour)), None)
            lines.append(Line(colour, Markup(" ".join("{},{}".format(*place(*point)) for point in drawn)), dot))
    return Chart(title, lines, {f"{x:g}": place(x, 0)[0] for x in x_ticks}, {f"{y:g}": place(0, y)[1] for y in y_ticks})


def _ticks(low: float, high: float, *, least_step: float) -> list[float]:
    """Round numbers that reach from ``low`` or below to ``high`` or above."""
    rough = max((high - low) / 5, least_step, abs(high) / 1000)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [step * number for number in range(first, max(math.ceil(high / step), first + 1) + 1)]
