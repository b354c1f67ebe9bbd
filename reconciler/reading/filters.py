"""Which objects a reader wants, and the WHERE clause that finds them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from reconciler.model.kinds import RUNS_VIEW, Kind, Presentation
from reconciler.model.selectors import Requirement

_CHANGED_SINCE = """
EXISTS (SELECT FROM reconciler.transitions AS t
        WHERE (t.cluster, t.uid) = (v.cluster, v.uid) AND t.at >= {0})
"""


@dataclass(frozen=True)
class Filter:
    # One kind, or all the kinds of run.
    kinds: Sequence[Kind[Any]]
    cluster: str | None = None
    namespace: str | None = None
    names: Sequence[str] = ()
    selector: Sequence[Requirement] = ()
    phase: str | None = None
    deleted: bool = False
    # False keeps those that aren't, and None keeps both.
    stuck: bool | None = None
    failed: bool | None = None
    causes: Sequence[str] = ()
    node: str | None = None
    # Only objects whose state has changed since this time.
    since: datetime | None = None

    @property
    def is_narrowed(self) -> bool:
        chosen = (self.selector, self.phase, self.stuck, self.failed, self.causes, self.node)
        return any((*chosen, self.since))

    @property
    def has_many_kinds(self) -> bool:
        return len(self.kinds) > 1

    @property
    def view(self) -> str:
        return f"reconciler.{RUNS_VIEW if self.has_many_kinds else self.kinds[0].view}"

    @property
    def title(self) -> str:
        return "run" if self.has_many_kinds else self.kinds[0].title

    @property
    def presentation(self) -> Presentation[Any]:
        return self.kinds[0].presentation


class Conditions:
    """A WHERE clause on the view `v`, whose values are all parameters."""

    def __init__(
        self, wanted: Filter | None = None, state: str = "v", arguments: list[object] | None = None
    ) -> None:
        """`state` is the alias of the row whose phase and cause count: `v`, or a transition.

        Clauses that are parts of one query share their `arguments`.
        """
        self.arguments = [] if arguments is None else arguments
        self.terms = ["true"]
        if wanted:
            self._add_filter(wanted, state)

    def _add_filter(self, wanted: Filter, state: str) -> None:
        if wanted.cluster:
            self.add("v.cluster = {}", wanted.cluster)
        if wanted.namespace:  # as in kubectl, it doesn't hide cluster-scoped objects
            self.add("v.namespace IN ({}, '')", wanted.namespace)
        if wanted.view == f"reconciler.{RUNS_VIEW}":
            self.add("v.kind = ANY({})", [kind.title for kind in wanted.kinds])
        if wanted.names:
            self.add("v.name = ANY({})", wanted.names)
        for requirement in wanted.selector:
            self._add_label(requirement)
        if wanted.phase:
            self.add(f"lower({state}.phase) = lower({{}})", wanted.phase)
        if wanted.causes:
            self.add(f"lower({state}.cause) = ANY({{}})", [each.lower() for each in wanted.causes])
        if wanted.failed is not None:
            failed_phases = wanted.presentation.failed_phases
            self.add(f"({state}.phase = ANY({{}})) = {{}}", failed_phases, wanted.failed)
        if wanted.stuck is not None:
            self.add(f"{state}.stuck IS {'TRUE' if wanted.stuck else 'NOT TRUE'}")
        if wanted.node:
            self.add(wanted.presentation.on_node, wanted.node)
        if wanted.since and state == "v":
            self.add(_CHANGED_SINCE, wanted.since)

    def __str__(self) -> str:
        return " AND ".join(self.terms)

    def add(self, form: str, *values: object) -> None:
        self.terms.append(self.bind(form, *values))

    def bind(self, form: str, *values: object) -> str:
        """Return `form` with a new parameter in the place of each value."""
        first = len(self.arguments) + 1
        self.arguments += values
        return form.format(*(f"${first + n}" for n in range(len(values))))

    def _add_label(self, term: Requirement) -> None:
        negation = "NOT " if term.operator in ("absent", "notin") else ""
        if term.operator in ("exists", "absent"):
            self.add(negation + "v.labels ? {}", term.key)
        elif term.operator in ("in", "notin"):
            pairs = [json.dumps({term.key: value}) for value in term.values]
            self.add(negation + "v.labels @> ANY({}::jsonb[])", pairs)
        else:
            number = "substring(v.labels ->> {} FROM '^[0-9]+$')::numeric"
            self.add(f"{number} {term.operator} {{}}", term.key, int(term.values[0]))
