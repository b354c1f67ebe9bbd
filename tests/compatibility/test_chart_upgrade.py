"""A rolling upgrade, in which a released replica and a present one run side by side."""

import yaml

from tests.chart.helm import EXISTING_DATABASE, pod_of
from tests.support.objects import READY, copied, exited
from tests.support.waiting import eventually


def test_the_released_replica_commits_nothing_and_the_new_one_loses_nothing(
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

    new = replica(helm.render(values))
    before = scene.snapshot()
    scene.api.set_status(lab, copied(exited(1)))
    eventually(lambda: old.logs("can't use the database"))
    scene.api.set_status(lab, READY)
    scene.settle(new)
    assert (old.leads, new.leads, scene.snapshot()) == (True, False, before)

    old.stop()
    eventually(lambda: scene.history(lab), ["running", "failed", "running"])
    assert len(db.tuples("SELECT DISTINCT cluster FROM reconciler.objects")) == 1
