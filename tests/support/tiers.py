"""Sorts the tests by what they need. `-m "not server"` runs those that need no server.

A test needs one if it uses the fixture `starts_servers`, as every fixture that starts a server
does, or if it is marked `server`. Any other test fails when it opens a port.
"""

import sys

import pytest

_ADVICE = (
    "this test starts a server; mark it with `@pytest.mark.server`, "
    "or let the fixture that starts it use the fixture `starts_servers`"
)
_attempts = []
_may_start = True


def _refuse_servers(event, arguments):
    """Whoever starts a server in another process first binds a socket here, to find a free port."""
    if event == "socket.bind" and not _may_start:
        _attempts.append(arguments[1])
        pytest.fail(_ADVICE)


sys.addaudithook(_refuse_servers)


@pytest.fixture(scope="session")
def starts_servers():
    """Using this is what puts a test among those that need a server."""


def pytest_itemcollected(item):
    if "starts_servers" in item.fixturenames:
        item.add_marker("server")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    global _may_start
    _may_start = item.get_closest_marker("server") is not None
    _attempts.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    result = yield
    if _attempts:  # the test has swallowed the refusal, or it came on another thread
        pytest.fail(_ADVICE)
    return result
