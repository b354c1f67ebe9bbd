"""Runs that fail at once, and their logs. The first rank to exit is a victim."""

import functools

from tests.benchmarks import subjects
from tests.support.logs import complaint, own_error

EVENTS_BEFORE_THE_FIRST_EXIT = 200
_PROGRESS = "".join(
    f"2026-01-01T00:00:00Z step {step} loss 2.{step:03} {'grad_norm 0.4171 ' * 28}\n"
    for step in range(990)
)


def culprit_of(ranks):
    return ranks * 2 // 3


def prepare(count, ranks):
    """Every rank but the culprit exits. The culprit has printed its error, and still runs."""
    runs = [_run(number, ranks) for number in range(count)]
    pods = [_pod(runs, n, rank, ranks, "running") for n in range(count) for rank in range(ranks)]
    victims = [rank for rank in range(ranks) if rank != culprit_of(ranks)]
    exits = [_pod(runs, n, rank, ranks, "failed") for rank in victims for n in range(count)]
    # A busy stream gathers its events for longer, so the first exit comes in the midst of one.
    busy = [pods[-1]] * EVENTS_BEFORE_THE_FIRST_EXIT
    scripts = {"failure": exits, "first-exit": [*busy, exits[0]]}
    return runs + pods, {name: [("MODIFIED", p) for p in each] for name, each in scripts.items()}


def log_of(pod):
    """The 1,000 lines that are asked for take 500 KiB. No complaint names a pod of the run."""
    return _log(is_culprit=pod.endswith("-guilty"))


@functools.cache
def _log(is_culprit):
    return (_PROGRESS + (own_error() if is_culprit else complaint())).encode()


def _run(number, ranks):
    item = subjects.jobset(ranks)
    item["metadata"]["name"] = f"train{number}"
    return subjects.as_served(item, 3 * 10**7 + number)


def _pod(runs, number, rank, ranks, state):
    item, owner = subjects.worker(rank, 0, state), runs[number]["metadata"]
    marks = {f"jobset.sigs.k8s.io/jobset-{key}": owner[key] for key in ("name", "uid")}
    suffix = "guilty" if rank == culprit_of(ranks) else "victim"
    meta = item["metadata"] | {"name": f"{owner['name']}-workers-0-{rank}-{suffix}"}
    meta |= {key: meta[key] | marks for key in ("labels", "annotations")}
    return subjects.as_served(item | {"metadata": meta}, number * ranks + rank)
