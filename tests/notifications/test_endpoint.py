"""What each answer, or the lack of one, is taken to mean."""

import ssl
import threading
from contextlib import aclosing

import pytest
import trustme
from aiohttp import web

from reconciler.outputs.notifications import endpoint
from reconciler.sandbox.processes import free_port


async def post(url):
    subject = endpoint.Endpoint(url, "--flag")
    async with aclosing(subject):
        problem = await subject.post(b"{}", {})
    assert not any(part in str(problem) for part in ("hunter2", "127.0.0.1"))
    return problem, subject.pause


async def test_answers(receiver):
    passing = (301, 307, 401, 403, 404, 408, 425, 429, 500, 503)
    permanent = (400, 410, 413)
    headers = {"Location": f"{receiver.url}/hunter2", "Retry-After": "60"}
    for status in (200, 202, *passing, *permanent):
        receiver.answer = lambda _, status=status: (status, headers)
        problem, pause = await post(f"{receiver.url}/hunter2?sig=a%2Fb")
        assert (problem and problem.cause) == (None if status < 300 else f"HTTP {status}")
        assert bool(problem and problem.is_permanent) == (status in permanent)
        assert (pause > 50) == (status in passing)
    assert [each.path for each in receiver.requests] == ["/hunter2?sig=a%2Fb"] * 15


async def test_a_password_in_the_url_is_sent_as_basic_authentication(receiver):
    await post(receiver.url.replace("//", "//me:hunter2%40@"))
    assert receiver.requests[0].headers["Authorization"] == "Basic bWU6aHVudGVyMkA="


@pytest.mark.parametrize("fault", ["Connection refused", "no answer", "TLS failed"])
async def test_no_answer(fault, receiver, monkeypatch):
    url, released = receiver.url, threading.Event()
    if fault == "Connection refused":
        receiver.stop()
    elif fault == "no answer":
        monkeypatch.setattr(endpoint, "ANSWER_SECONDS", 0.1)
        receiver.answer = lambda _: released.wait() and 200
    else:
        url = url.replace("http", "https")
    problem, pause = await post(f"{url}/hunter2")
    released.set()
    assert fault in problem.cause and "--flag" in problem.remedy
    assert pause and not problem.is_permanent


@pytest.mark.server
async def test_a_certificate_is_checked():
    tls, port = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), free_port()
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    runner = web.AppRunner(web.Application())
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    problem, _ = await post(f"https://127.0.0.1:{port}/hunter2")
    await runner.cleanup()
    assert "SSL_CERT_FILE" in problem.remedy
