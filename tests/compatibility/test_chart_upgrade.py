"""A rolling upgrade, in which a released replica and a present one run side by side."""

import yaml

from tests.chart.helm import EXISTING_DATABASE, pod_of
from tests.support.objects import template
from tests.support.waiting import eventually


def test_the_new_replica_writes_nothing_until_the_released_one_has_gone(
    release, helm, launch, cluster, scene, db
):
    values = EXISTING_DATABASE | {"namespaces": [scene.namespace]}
    helm.namespace = scene.namespace
    text = helm.run("template", helm.release, release.source / "charts/reconciler", values=values)
    released = [item for item in yaml.load_all(text.stdout, yaml.CSafeLoader) if item]

    def replica(items, env=None, **options):
        """The cluster's name is in the environment, and decides which rows a replica claims."""
        [container] = pod_of(items)["containers"]
        _, *flags = container["args"]
        rendered = {each["name"]: each["value"] for each in container["env"] if "value" in each}
        where = ("--kubeconfig", cluster.kubeconfig, "--database-url", db.url)
        return launch(*where, *flags, env=rendered | (env or {}), **options).wait_ready()

    old = replica(released, command=release.command, env=release.env)
    lab = scene.notebook()
    scene.expect(lab, phase="running")
    claims = db.tuples("SELECT scope, token FROM reconciler.scopes ORDER BY scope")

    new = replica(helm.render(values))
    spec = {"pytorchReplicaSpecs": {"Worker": {"template": template("pytorch")}}}
    head = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}
    scene.create(head | {"metadata": {"name": "train"}, "spec": spec})
    eventually(lambda: new.metric("controller_runtime_reconcile_total", controller="pytorchjob"))
    scene.expect(scene.notebook("during"), phase="running")
    assert (old.leads, new.leads) == (True, False)
    assert db.tuples("SELECT scope, token FROM reconciler.scopes ORDER BY scope") == claims
    assert db.tuples("SELECT name FROM reconciler.runs") == []

    assert old.stop() == 0
    eventually(
        lambda: db.tuples("SELECT kind, name FROM reconciler.runs"), [("PyTorchJob", "train")]
    )
    assert new.leads and scene.history(lab) == ["running"]
    assert len(db.tuples("SELECT DISTINCT cluster FROM reconciler.objects")) == 1
    taken = db.tuples("SELECT scope, token FROM reconciler.scopes")
    assert claims and all(dict(taken)[scope] != token for scope, token in claims)
