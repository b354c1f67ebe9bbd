"""What `explain` costs on large files."""

import json
import os
import subprocess

import yaml

from reconciler.sandbox.replay import load_recording
from tests.support.objects import jobset, pod_status, waiting, worker
from tests.support.process import COMMAND, environment


def write_pods(path, count, padding=0):
    """Write a List of one JobSet and `count` copies of a recorded pod, as kubectl would."""
    seen = [line["object"] for line in load_recording("jobset/v0.12/success")]
    run = next(item for item in seen if item["kind"] == "JobSet")
    pod = next(i for i in seen if i["kind"] == "Pod" and i["status"].get("phase") == "Running")
    pod["metadata"] |= {"name": "pod-NUMBER", "uid": "uid-NUMBER"}
    pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"] = "NUMBER"
    pod["spec"]["containers"][0]["args"] = ["x" * padding]
    if path.suffix == ".yaml":
        head, tail = f"apiVersion: v1\nitems:\n{yaml.safe_dump([run])}", "kind: List\n"
        item = yaml.safe_dump([pod])
    else:
        head, tail = f'{{"items": [{json.dumps(run)}', '], "kind": "List"}'
        item = "," + json.dumps(pod, indent=4)
    with path.open("w") as file:
        file.write(head)
        file.writelines(item.replace("NUMBER", str(number)) for number in range(count))
        file.write(tail)
    return path


def write_stuck_runs(path, count):
    with path.open("w") as file:
        for number in range(count):
            run = jobset(name=f"run-{number}")
            pod = worker(0, pod_status(waiting("ErrImagePull")), of=run, name=f"pod-{number}")
            file.writelines(json.dumps(item) + "\n" for item in (run, pod))
    return path


def cost(path):
    """Return the CPU seconds and the peak MiB of `explain` on a file."""
    # A child's peak begins at its parent's size, so a small shell stands in between.
    script = '"$@" > /dev/null & exec "$0" -c "$MEASURE"'
    measure = (
        "import os; _, code, u = os.wait3(0); print(code, u.ru_utime + u.ru_stime, u.ru_maxrss)"
    )
    command = ["sh", "-c", script, COMMAND[0], *COMMAND, "explain", os.fspath(path)]
    code, seconds, peak = subprocess.check_output(command, env=environment(MEASURE=measure)).split()
    assert int(code) == 0
    return float(seconds), int(peak) / 1024


def run(folder, _postgres, figures, runs):
    files = {
        "2000 pods as YAML": write_pods(folder / "small.yaml", 2000),
        "2000 pods as JSON": write_pods(folder / "small.json", 2000),
        "20000 pods as YAML": write_pods(folder / "large.yaml", 20000),
        "1000 stuck JobSets": write_stuck_runs(folder / "few.json", 1000),
        "10000 stuck JobSets": write_stuck_runs(folder / "many.json", 10000),
    }
    for name, path in files.items():
        for _ in range(runs):
            seconds, peak = cost(path)
            figures.add(f"explain, {name}: CPU, s", seconds)
            figures.add(f"explain, {name}: peak memory, MiB", peak)
