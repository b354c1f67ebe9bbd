import io
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.chart.helm import ROOT
from tests.support.process import environment

# Each commit here was released, so people have its data and programs written against it.
RELEASES = ("1656787", "3fdbc77")


@dataclass(frozen=True)
class Release:
    source: Path
    packages: Path

    # With -P the working directory, which holds the present code, stays off the import path.
    command = (sys.executable, "-P", "-m", "reconciler")

    @property
    def env(self):
        return {"PYTHONPATH": str(self.packages)}

    def python(self, script):
        command = [sys.executable, "-P", "-c", script]
        return subprocess.check_output(command, env=environment(**self.env), text=True)


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A released commit, taken from this repository's history and installed beside our code."""
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"commit {request.param} is not in this clone; run `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("release")
    found = Release(folder / "source", folder / "packages")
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
