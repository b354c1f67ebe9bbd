"""An object's history as bars on one time axis, with a lane for each attempt."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby

from reconciler.model.kinds import ViewRow
from reconciler.util.times import format_duration
from reconciler.web import states

# A page that drew every one of a crash loop's thousands of changes would be slow, and no clearer.
MOST_STEPS = 300
MOST_LANES = 20
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY_TICKS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 10000)
_MOST_TICKS = 5


@dataclass(frozen=True)
class Step:
    """A stretch of time in one state. It has no end if the object's story ends with it."""

    transition: ViewRow
    began: datetime
    ended: datetime | None

    @property
    def length(self) -> timedelta:
        return max(timedelta(), (self.ended or self.began) - self.began)


@dataclass(frozen=True)
class Lane:
    attempt: int | None
    steps: list[Step]
    failure: ViewRow | None

    @property
    def length(self) -> timedelta:
        return sum((step.length for step in self.steps), timedelta())


@dataclass(frozen=True)
class Timeline:
    lanes: list[Lane]
    began: datetime
    length: timedelta
    # Whether earlier steps were left out.
    is_cut: bool

    def share(self, length: timedelta) -> float:
        """Return a length as a percentage of the axis."""
        return round(100 * min(1, max(0, length / self.length)), 3)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        sizes = [*(timedelta(seconds=n) for n in _TICKS), *(timedelta(days=n) for n in _DAY_TICKS)]
        size = next((each for each in sizes if self.length / each <= _MOST_TICKS), self.length)
        marks = [size * number for number in range(int(self.length / size) + 1)]
        return [(self.share(mark), format_duration(mark)) for mark in marks]

    @property
    def tones(self) -> set[str]:
        steps = (step for lane in self.lanes for step in lane.steps if step.ended)
        return {states.tone(step.transition) for step in steps}


def steps_of(item: ViewRow, now: datetime) -> list[Step]:
    def likeness(row: ViewRow) -> tuple[object, ...]:
        """An extension's upgrade, or a setback in a queue, shows only in its message."""
        words = row["phase"] in ("Installed", "Queued") and row["message"]
        return row["attempt"], row["phase"], row["cause"] or row["reason"], row["stuck"], words

    spans = [list(alike) for _, alike in groupby(item["transitions"], likeness)]
    is_over = item["final"] or item["deleted_at"]
    ends = [*(span[0]["at"] for span in spans[1:]), None if is_over else now]
    return [Step(span[-1], span[0]["at"], end) for span, end in zip(spans, ends, strict=False)]


def timeline_of(item: ViewRow, steps: list[Step]) -> Timeline | None:
    # What happens to a run after its end, such as its deletion, would only squeeze its attempts.
    end = next((n for n, step in enumerate(steps) if step.transition["final"]), len(steps))
    drawn = [*steps[:end], *(Step(step.transition, step.began, None) for step in steps[end:][:1])]
    failures = {failure["attempt"]: failure for failure in item["failures"]}
    attempts = groupby(drawn[-MOST_STEPS:], lambda step: step.transition["attempt"])
    lanes = [Lane(number, list(own), failures.get(number)) for number, own in attempts]
    if not (lanes := lanes[-MOST_LANES:]):
        return None
    first = lanes[0].steps[0]
    last = drawn[-1]
    length = max(timedelta(seconds=1), (last.ended or last.began) - first.began)
    is_cut = first is not drawn[0] or "transitions" in item.get("omitted", ())
    return Timeline(lanes, first.began, length, is_cut)
