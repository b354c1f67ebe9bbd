import io
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from reconciler.sandbox import crds
from tests.chart.helm import ROOT
from tests.operators.scene import Stage
from tests.support.process import environment

# Each commit here was released, so people have its data and programs written against it. Each has
# the number of its storage format.
RELEASES = {"1656787": 1, "3fdbc77": 2}


@dataclass(frozen=True)
class Release:
    source: Path
    packages: Path
    format: int

    # With -P the working directory, which holds the present code, stays off the import path.
    command = (sys.executable, "-P", "-m", "reconciler")

    @property
    def env(self):
        return {"PYTHONPATH": str(self.packages)}

    def python(self, script, *arguments):
        command = [sys.executable, "-P", "-c", script, *arguments]
        return subprocess.check_output(command, env=environment(**self.env), text=True)

    def migrate(self, db, *flags):
        command = [*self.command, "migrate", "--database-url", db.url, *flags]
        subprocess.run(command, env=environment(**self.env), check=True)


@pytest.fixture(scope="session")
def cluster(new_cluster):
    """These tests have their own, as they also make objects that are in no namespace."""
    with new_cluster() as own:
        own.api.install(crds.NOTEBOOK, crds.JOBSET, crds.TRAINJOB, *crds.KUBEFLOW_JOBS)
        yield own


@pytest.fixture(scope="session")
def stage(cluster):
    return Stage(cluster)


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A released commit, taken from this repository's history and installed beside our code."""
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"commit {request.param} is not in this clone; run `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("release")
    found = Release(folder / "source", folder / "packages", RELEASES[request.param])
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(found.source, filter="tar")
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            *offline,
            "--target",
            found.packages,
            found.source,
        ],
        check=True,
    )
    assert str(found.packages) in found.python("import reconciler; print(reconciler.__file__)")
    return found
