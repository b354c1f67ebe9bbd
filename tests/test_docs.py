"""Holds the manual to the code."""

import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from reconciler.cli import COMMANDS
from reconciler.cli.run import run
from reconciler.store.schema import VIEWS
from tests.support.objects import jobset, pod_status, replicated, worker
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def test_flags_and_their_defaults():
    documented = dict(re.findall(r"^\| `(--[\w-]+)` \|([^|]*)\|", page("configuration"), re.M))
    assert list(documented) == [option.opts[0] for option in run.params]
    for option in run.params:
        if isinstance(option.default, str | int) and not option.is_flag:
            assert documented[option.opts[0]].strip() == f"`{option.default}`"
    assert tuple(re.findall(r"^\| `([a-z][a-z-]*)[ `]", page("configuration"), re.M)) == COMMANDS


def test_metrics(start, db, receiver):
    db.execute("""CREATE TABLE app (id text, notebook_status text, reason text,
                                    update_time timestamp, deleted_time timestamp)""")
    db.execute("""CREATE TABLE trial (id text, experiment_status text, update_time timestamp,
                                      running_time timestamp, finished_time timestamp)""")
    tables = ("--notebook-table", "app", "--experiment-table", "trial")
    outputs = (*tables, "--logs", "--webhook-url", receiver.url)
    running = start("--controllers", "notebook,jobset,tfjob,operator,extension", *outputs)
    families = text_string_to_metric_families(running.http("/metrics")[1])
    served = {
        f.name + "_total" * (f.type == "counter") for f in families if "process_" not in f.name[:8]
    }
    cells = re.findall(r"^\|([^|]*)\|", page("metrics"), re.M)
    documented = set(re.findall(r"`(\w+)`", "".join(cells)))
    assert documented | {name.replace("jobset", "tfjob") for name in documented} == served


def test_views_and_queries(start, scene, api, db):
    start()
    cursor = db.value("SELECT pg_current_snapshot()::text")
    lab = scene.notebook(annotations={"notebooks.kubeflow.org/creator": "user@example.com"})
    job = scene.create(jobset(max_restarts=1, jobs=[replicated(gpus=8)]))
    failed = worker(0, pod_status({"terminated": {"exitCode": 1}}, "Failed"), of=job)
    holder = worker(1, of=job)
    holder["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": "8"}}
    scene.create(failed)
    scene.create(holder)
    eventually(lambda: db.value("SELECT count(*) > 0 FROM reconciler.gpu_usage"), True)
    scene.expect(lab, phase="running")
    scene.expect(job, reason="Restarting")

    listed = {
        name.strip("` "): re.findall(r"`(\w+)`", rest)
        for name, rest in re.findall(r"^\|(.*?)\|(.*)\|", page("sql"), re.M)
    }
    for view, like in (("runs", "jobsets"), ("run_failures", "jobset_failures")):
        assert listed[view] == ["kind", like]
        columns = [set(db.rows(f"TABLE reconciler.{each}")[0]) for each in (view, like)]
        assert columns[0] == columns[1] | {"kind"}
    for view in {*VIEWS, "failure_logs"} - {"runs", "run_failures"}:
        shared = listed["both of the next two"] if view in ("notebooks", "jobsets") else []
        shared = listed["both of the next two"] if view == "extensions" else shared
        query = (
            "SELECT attname FROM pg_attribute WHERE attrelid = $1::text::regclass ORDER BY attnum"
        )
        assert [name for (name,) in db.tuples(query, f"reconciler.{view}")] == shared + listed[view]

    *queries, following = re.findall(r"```sql\n(.*?)```", page("sql"), re.S)
    [mine], [startups], [latest], [failures], [lost, *_] = map(db.rows, queries)
    assert (mine["name"], startups["image"]) == ("lab", "image") and 0 <= startups["seconds"][
        0
    ] < 60
    assert (failures["node"], failures["failures"], failures["system"]) == ("node-1", 1, 0)
    assert (latest["name"], latest["exit_code"]) == ("train", 1)
    assert 0 < lost["gpu_hours"] < 1
    news = db.rows(following, cursor)
    assert len(news) == db.value("SELECT count(*) FROM reconciler.transitions")
    assert [row["id"] for row in db.rows(following, news[0]["cursor"])] == [None]


def test_links_lead_somewhere():
    for source in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", source.read_text()):
            target = source.parent / path if path else source
            assert target.exists(), (source.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, (source.name, anchor)
