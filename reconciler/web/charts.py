"""The geometry of a report's stacked bars, as percentages of each chart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.model.usage import STATES
from reconciler.reading.report.usage import Hours

_MOST_TICKS = 4


@dataclass(frozen=True)
class Piece:
    state: str
    hours: float
    start: float
    size: float


def stack(hours: Hours, whole: float) -> list[Piece]:
    """Return the states of one bar, where `whole` hours would fill the chart."""
    pieces = []
    start = 0.0
    for state in STATES:
        if (value := getattr(hours, state)) > 0 and whole > 0:
            size = 100 * value / whole
            pieces.append(Piece(state, value, round(start, 3), round(size, 3)))
            start += size
    return pieces


def axis(bars: Sequence[Hours]) -> list[float]:
    """Return round marks from zero to at least the tallest bar."""
    tallest = max(bar.held for bar in bars) or 1
    unit = 10.0 ** math.floor(math.log10(tallest / _MOST_TICKS))
    step = next(unit * n for n in (1, 2, 5, 10) if tallest / (unit * n) <= _MOST_TICKS)
    return [round(step * n, 9) for n in range(math.ceil(tallest / step) + 1)]
