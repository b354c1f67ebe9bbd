"""Sums of GPU time made from raw pods and raw rows, which share no code with the accounting."""

from datetime import datetime
from itertools import groupby, pairwise


def held_by_pods(lines, end=None):
    """Return the GPU-seconds of each pod in a recording, by its UID."""
    stays = {}
    for line in lines:
        item, seen_at = line["object"], datetime.fromisoformat(line["time"])
        status = item.get("status") or {}
        scheduled = [
            datetime.fromisoformat(condition["lastTransitionTime"])
            for condition in status.get("conditions") or ()
            if (condition.get("type"), condition.get("status")) == ("PodScheduled", "True")
        ]
        if item["kind"] != "Pod" or not scheduled:
            continue
        limits = [c.get("resources", {}).get("limits", {}) for c in item["spec"]["containers"]]
        gpus = sum(int(n) for each in limits for name, n in each.items() if name.endswith("/gpu"))
        stay = stays.setdefault(item["metadata"]["uid"], [gpus, scheduled[0], None])
        states = [each["state"] for each in status.get("containerStatuses", ())]
        ends = [at for state in states if (at := state.get("terminated", {}).get("finishedAt"))]
        if ends and status["phase"] in ("Succeeded", "Failed"):
            stay[2] = stay[2] or datetime.fromisoformat(max(ends))
        elif line["type"] == "DELETED":
            stay[2] = stay[2] or seen_at
    end = end or datetime.fromisoformat(lines[-1]["time"])
    return {
        uid: gpus * ((until or end) - since).total_seconds()
        for uid, (gpus, since, until) in stays.items()
        if gpus
    }


def faults_in(intervals):
    """Say where one pod's stored intervals overlap, leave a hole, or run backwards."""
    ordered = sorted(intervals, key=lambda i: (i["uid"], i["pod_uid"], i["started_at"]))
    for _, group in groupby(ordered, lambda i: (i["uid"], i["pod_uid"])):
        own = list(group)
        for one, other in pairwise(own if own[0]["pod_uid"] else ()):
            if one["ended_at"] != other["started_at"]:
                yield f"{one['pod']}: {one['ended_at']} is followed by {other['started_at']}"
        for one in own:
            if one["ended_at"] and one["ended_at"] <= one["started_at"]:
                yield f"{one['pod']}: an interval ends at {one['ended_at']}, before it begins"
