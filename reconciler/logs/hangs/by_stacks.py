"""Groups the ranks by where their stacks are, and names the odd one out."""

import re
from collections import defaultdict

from reconciler.logs.hangs.frames import as_excerpt, describe, own_frame, shown, waits_in
from reconciler.logs.model import Diagnosis, Scope
from reconciler.logs.parse.stack_dumps import ProcessStack
from reconciler.model.causes import NO_PROGRESS
from reconciler.util.text import plural

# These run beside the ranks and inherit their environment: launchers, loaders and compilers.
_HELPER = re.compile(
    r"elastic/agent/|launcher/launch\.py|data/_utils/worker\.py|compile_worker/|resource_tracker"
    r"|multiprocessing/(?:popen_fork|forkserver)|wandb/sdk/service|spawn\.py join$"
)
_GROUPS_SHOWN = 4


def diagnose_stacks(stacks: list[ProcessStack]) -> Diagnosis:
    ranks = _of_ranks(stacks)
    by_place = defaultdict(list)
    for stack in ranks:
        frame = own_frame(stack.frames)
        by_place[waits_in(stack.frames), frame.name.rpartition(".")[2], frame.line].append(stack)
    groups = sorted(by_place.values(), key=len, reverse=True)
    working = [stack for stack in ranks if not waits_in(stack.frames)]
    odd = None
    scope: Scope = "unknown"
    if len(ranks) == 1:
        why = "One stack alone doesn't show who waits for whom."
    elif len(groups) == 1:
        scope = "unknown" if not working else "all"
        why = "All are at the same place." if working else "All wait, so for none of these ranks."
    elif len(working) == 1:
        odd = working[0]
        why = "It is the only rank that isn't waiting for the others."
    elif (
        len(groups) == 2 and len(groups[1]) == 1 < len(groups[0]) and len(working) != len(ranks) - 1
    ):
        odd = groups[1][0]
        why = "It is the only rank that isn't where all the others are."
    else:
        why = "No one rank stands apart from all the others."
    others = [group for group in groups if group[0] is not odd][:_GROUPS_SHOWN]
    said = [*others, [odd]] if odd else others
    return Diagnosis(
        scope="one" if odd else scope,
        culprit=odd.source if odd else None,
        cause=NO_PROGRESS,
        error_kind=None,
        summary="; ".join(map(_where, said)),
        excerpt=as_excerpt((odd or groups[0][0]).frames),
        why=why,
        global_rank=odd.rank if odd else None,
    )


def _of_ranks(stacks: list[ProcessStack]) -> list[ProcessStack]:
    """Leave out the processes that are no ranks."""
    ranks = [
        stack
        for stack in stacks
        if not any(_HELPER.search(f"{frame.filename} {frame.name}") for frame in stack.frames)
    ]
    # A rank's own children come after it, and have its number.
    first: dict[object, ProcessStack] = {}
    for stack in sorted(ranks or stacks, key=lambda stack: stack.pid):
        first.setdefault((stack.source, stack.pid if stack.rank is None else stack.rank), stack)
    numbered = [stack for stack in first.values() if stack.rank is not None]
    return numbered if len(numbered) > 1 else list(first.values())


def _where(group: list[ProcessStack]) -> str:
    stack = group[0]
    place = describe(own_frame(stack.frames))
    collective = waits_in(stack.frames)
    if collective:
        place = f"{shown(collective)}, called from {place}"
    if len(group) > 1:
        return f"{plural(len(group), 'rank')} {'wait' if collective else 'are'} in {place}"
    who = f"rank {stack.rank}"
    if stack.rank is None:
        who = shown(f"process {stack.pid} of {stack.source}" if stack.pid else stack.source)
    return f"{who} {'waits' if collective else 'is'} in {place}"
