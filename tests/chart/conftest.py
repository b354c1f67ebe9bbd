import os
import shutil
import subprocess

import pytest

from reconciler.sandbox.programs import MissingProgramError
from tests.chart.helm import Helm


def _unavailable(why):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


@pytest.fixture
def helm(tmp_path):
    """With no cluster."""
    try:
        return Helm(tmp_path)
    except MissingProgramError as error:
        _unavailable(str(error))


@pytest.fixture
def promtool():
    if not shutil.which("promtool"):
        _unavailable("promtool is not installed; Debian has it in the package prometheus")

    def promtool(*arguments, stdin=""):
        done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return promtool
