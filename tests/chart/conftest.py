import shutil
import subprocess

import pytest

from reconciler.sandbox.programs import MissingProgramError
from tests.chart.helm import Helm


@pytest.fixture
def helm(tmp_path):
    """With no cluster."""
    try:
        return Helm(tmp_path)
    except MissingProgramError as error:
        pytest.skip(str(error))


@pytest.fixture
def promtool():
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed; Debian has it in the package prometheus")

    def promtool(*arguments, stdin=""):
        done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return promtool
