"""Judges the replicas' writes to the cluster, from the API server's own audit log."""

import json
from collections import Counter

_RBAC = "rbac.authorization.k8s.io"
_ACCOUNTS = "system:serviceaccounts:default"
# A leader has this many writes under way at most: one for each worker, and two Events.
MOST_UNDER_WAY = 6

ACCOUNTS_MAY_DO_ALL = {
    "apiVersion": f"{_RBAC}/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": "replicas"},
    "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
    "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": _ACCOUNTS}],
}


def flags(folder):
    verbs = ["create", "update", "patch", "delete"]
    policy = {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Request", "userGroups": [_ACCOUNTS], "verbs": verbs}],
    }
    (folder / "policy.json").write_text(json.dumps(policy))
    return [f"--audit-policy-file={folder}/policy.json", f"--audit-log-path={folder}/audit.log"]


def read(folder):
    lines = (folder / "audit.log").read_text().splitlines()
    return [json.loads(line) for line in lines if line.endswith("}")]


def judge(entries):
    """Return counts of the writes, and what is wrong with them.

    A Lease can't stop a write that is under way. Such a write must be unable to undo a newer one:
    it names the version that it is based on, or it only creates.
    """

    def moment(entry):
        return entry["stageTimestamp" if _is_lease(entry) else "requestReceivedTimestamp"]

    holder, late, problems = None, Counter(), []
    counts = Counter(dict.fromkeys(("by the leader", "late, refused", "late, harmless"), 0))
    for entry in sorted(entries, key=moment):
        who, code = entry["user"]["username"].rpartition(":")[2], entry["responseStatus"]["code"]
        based_on = entry.get("requestObject", {}).get("metadata", {}).get("resourceVersion")
        if _is_lease(entry):
            if code < 300:
                holder, late[who] = who, 0
            continue
        if who == holder:
            counts["by the leader"] += 1
            continue
        late[who] += 1
        if late[who] == MOST_UNDER_WAY + 1:
            problems.append(f"{who} went on writing to the cluster without the Lease")
        if code >= 300:
            counts["late, refused"] += 1
        elif based_on or code == 201:
            counts["late, harmless"] += 1
        else:
            problems.append(f"{who} overwrote {entry['requestURI']} without the Lease")
    return counts, problems


def _is_lease(entry):
    return entry["objectRef"]["resource"] == "leases"
