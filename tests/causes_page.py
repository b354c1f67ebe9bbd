"""Writes the two tables of docs/causes.md from the catalogue: `python -m tests.causes_page`."""

import re
from pathlib import Path

from reconciler.model import causes
from reconciler.model.causes import CATALOGUE, CauseGroup, Stuck

PAGE = Path(__file__).parents[1] / "docs" / "causes.md"


def regenerated(page):
    """Return the page with fresh rows in its tables. Its prose is written by hand."""
    page = _with_rows(page, "| Cause | What it means |", _rows_of_causes())
    return _with_rows(page, "| Cause | It is stuck |", _rows_of_stuck())


def _with_rows(page, heading, rows):
    old = re.search(rf"^{re.escape(heading)}.*\n.*\n((?:\|.*\n)*)", page, re.M)
    new = "".join(f"| {' | '.join(cells)} |\n" for cells in rows)
    return page[: old.start(1)] + new + page[old.end(1) :]


def _rows_of_causes():
    for group in CauseGroup:
        yield f"**{group.value}**", "", "", ""
        for cause in map(causes.entry, causes.words_of(group)):
            more = f" [More]({cause.see})." if cause.see else ""
            yield f"`{cause.word}`", cause.means + more, _whose(cause), cause.do


def _whose(cause):
    if cause.whose_on_all_ranks:
        return causes.EITHER
    return f"`{cause.whose}`" if causes.error_kind(cause.word) else cause.whose


def _rows_of_stuck():
    when = {
        Stuck.AT_ONCE: "At once",
        Stuck.NEVER: "Never",
        Stuck.ONCE_IT_LASTS: "After `--stuck-after`",
    }
    for stuck in (Stuck.AT_ONCE, Stuck.NEVER):
        plain = [c for c in CATALOGUE.values() if c.stuck is stuck and not c.stuck_unless]
        yield ", ".join(f"`{cause.word}`" for cause in plain), when[stuck]
    for cause in CATALOGUE.values():
        if cause.stuck_unless:
            yield f"`{cause.word}`", f"{when[cause.stuck]}, unless {cause.stuck_unless}"
    yield "Any other", when[Stuck.ONCE_IT_LASTS]


if __name__ == "__main__":
    PAGE.write_text(regenerated(PAGE.read_text()))
