"""The tests sort themselves, and one that starts a server can't pass for one that doesn't."""

import subprocess
import sys

from tests.chart.helm import ROOT
from tests.support.process import environment

_TESTS = """
import pytest
from reconciler.sandbox.processes import free_port

@pytest.fixture
def port(starts_servers):
    return free_port()

def test_by_its_fixture(port): ...

@pytest.mark.server
def test_by_its_mark():
    free_port()

def test_plain(): ...

def test_unsorted():
    free_port()

def test_unsorted_and_silent():
    with pytest.raises(BaseException):
        free_port()
"""


def test_only_tests_without_servers_are_chosen_and_an_unsorted_one_fails(tmp_path):
    (tmp_path / "test_sample.py").write_text(_TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.tiers", "-m", "not server"]
    env = environment(PYTHONPATH=str(ROOT), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    told = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "2 failed, 1 passed, 2 deselected" in told and "this test starts a server" in told
