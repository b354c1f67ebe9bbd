"""How each recording ends, model-labelled from the descriptions of what was done."""

from reconciler.sandbox.replay import RECORDINGS

NOTEBOOKS = {
    "start": ("running", "Ready"),
    "start-harmless-warning": ("running", "Ready"),
    "start-stop-start": ("running", "Ready"),
    "stopped": ("stopped", "Stopped"),
    "deleted": ("deleted", "Deleted"),
    "image-pull": ("failed", "ImagePullBackOff"),
    "invalid-image-name": ("failed", "InvalidImageName"),
    "crash-loop": ("failed", "ContainerFailed"),
    "oom-then-recovers": ("running", "Ready"),
    "unschedulable": ("waiting", "Unschedulable"),
    "quota-exceeded": ("failed", "FailedCreate"),
    "missing-configmap-volume": ("waiting", "FailedMount"),
    "missing-secret-env": ("failed", "CreateContainerConfigError"),
    "sidecar-crash": ("failed", "ContainerFailed"),
    "readiness-probe-fails": ("waiting", "NotReady"),
    "evicted": ("running", "Ready"),
    "v1.5-start": ("running", "Ready"),
    "v1.5-stopped": ("stopped", "Stopped"),
    "v1.5-image-pull": ("failed", "ImagePullBackOff"),
}

_SUCCESS = ("Success", "Completed")
_OOM = ("RetryableFailure", "OOMKilled", 0, [(2, 137, "OOMKilled")])
_RESTARTED = (*_SUCCESS, 1, [(0, 1, "ContainerFailed")])

# Phase, reason, attempt, and each failed attempt's completion index, exit code and reason.
JOBSETS = {
    "v0.11/oom-on-rank-2": _OOM,
    "v0.11/restart-then-success": _RESTARTED,
    "v0.12/success": (*_SUCCESS, 0, []),
    "v0.12/restart-then-success": _RESTARTED,
    "v0.12/budget-exhausted": (
        "RetryableFailure",
        "ContainerFailed",
        2,
        [(0, 1, "ContainerFailed")] * 3,
    ),
    "v0.12/oom-on-rank-2": _OOM,
    "v0.12/slow-teardown": ("RetryableFailure", "ContainerFailed", 0, [(1, 7, "ContainerFailed")]),
    "v0.12/image-pull-one-replica": ("Running", "Running", 0, []),
    "v0.12/invalid-image-name": ("PermanentFailure", "InvalidImageName", 0, []),
    "v0.12/missing-secret-arrives-late": (*_SUCCESS, 0, []),
    "v0.12/unschedulable": ("Queued", "Unschedulable", 0, []),
    "v0.12/suspended-then-resumed": (*_SUCCESS, 0, []),
    "v0.12/evicted-uncharged": (*_SUCCESS, 2, [(1, 143, "Evicted")] * 2),
    "v0.12/fail-jobset-rule": (
        "PermanentFailure",
        "ContainerFailed",
        0,
        [(1, 42, "ContainerFailed")],
    ),
    "v0.12/backoff-limit-retry": (*_SUCCESS, 0, []),
    "v0.12/ttl-zero": (*_SUCCESS, 0, []),
    "v0.12/deleted-and-recreated": (*_SUCCESS, 0, []),
    "v0.12/deadline-exceeded": (
        "RetryableFailure",
        "DeadlineExceeded",
        0,
        [(None, None, "DeadlineExceeded")],
    ),
}

# The phase and version of each ClusterExtension that is left, going by what OLM itself last wrote.
EXTENSIONS = {
    "account-flag-wrong": [("Installed", "2.0.0")],
    "account-missing": [("Installed", "1.0.0")],
    "adopt-range": [("Installed", "1.1.0")],
    "bad-image": [("Installed", "1.0.0")],
    "catalog-deleted": [("Installed", "1.1.0")],
    "catalog-update": [("Degraded", "1.2.0")],
    "catalogd-down": [("Installed", "1.1.0")],
    "deleted-while-down": [("Installed", "1.1.0")],
    "deprecated": [("Installed", "1.1.0")],
    "direct": [("Installed", "1.0.0"), ("Failed", None)],
    "discovery": [("Installed", "2.0.0")],
    "edited": [("Degraded", "1.1.0")],
    "edited-channel": [("Degraded", "1.0.0")],
    "edited-while-down": [("Installed", "2.0.0")],
    "experimental-own-namespace": [("Failed", None)],
    "experimental-release": [("Installed", "1.0.0+2")],
    "experimental-rollback": [("Degraded", "1.0.0")],
    "experimental-upgrade": [("Degraded", "1.2.0")],
    "extension-deleted": [("Installed", "1.1.0")],
    "file-catalog": [],
    "first-install": [("Installed", "2.0.0")],
    "name-taken": [("Installed", "1.2.0")],
    "name-taken-other": [("Installed", "1.0.0")],
    "orphan": [("Installed", "1.0.0")],
    "other-catalogs-bundle": [("Degraded", "1.0.0")],
    "own-namespace": [("Failed", None)],
    "pin-and-range": [("Installed", "1.1.0")],
    "rebuild": [("Installed", "1.1.0")],
    "rebuild-appears": [("Installed", "1.1.0")],
    "requires": [("Failed", None)],
    "restart-mid-upgrade": [("Installed", "2.0.0")],
    "rights-missing": [("Installed", "2.0.0")],
    "rights-revoked": [("Installed", "1.0.0")],
    "same-package": [("Installed", "1.0.0"), ("Failed", None)],
    "skips": [("Installed", "2.0.0")],
    "two-catalogs": [("Installed", "1.2.0")],
    "upgrade-crd-unsafe": [("Degraded", "1.0.0")],
    "upgrade-pull-fails": [("Installed", "2.0.0")],
    "upgrade-steps": [("Installed", "2.0.0")],
}

# These have logs. Each has its phase, and each failed attempt's completion index and error.
WITH_LOGS = {
    "jobset/pytorch/slow-exit": (
        "RetryableFailure",
        [(2, "KeyError: 'labels'"), (1, "mat1 and mat2 shapes cannot be multiplied")],
    ),
}


def ending_of(item):
    culprits = [(f["completion_index"], f["exit_code"], f["reason"]) for f in item["failures"]]
    return item["phase"], item["reason"], item["attempt"], culprits


def check_jobset_history(name, phases):
    if JOBSETS[name][0] == "Success":
        assert not [phase for phase in phases if "Failure" in phase]
    if "Running" in phases:
        assert "Initializing" not in phases[phases.index("Running") :]


def check_notebook_history(name, phases):
    if NOTEBOOKS[name][0] != "failed" and name != "oom-then-recovers":
        assert "failed" not in phases


def recording_names(folder):
    files = (RECORDINGS / folder).rglob("*.jsonl.xz")
    return sorted(str(file.relative_to(RECORDINGS)).removesuffix(".jsonl.xz") for file in files)
