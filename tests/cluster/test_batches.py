"""Events that are read together, and a first list that comes in pages."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support import objects
from tests.support.kubeconfig import write_kubeconfig
from tests.support.objects import READY, copied, exited
from tests.support.waiting import eventually

PHASES = "SELECT name, phase, reason FROM reconciler.notebooks ORDER BY name"


def test_each_state_among_events_that_are_read_together_reaches_the_history(start, scene, api):
    running, item = start(), scene.notebook()
    scene.expect(item, phase="running")
    running.process.send_signal(signal.SIGSTOP)
    for status in (copied(exited(1)), READY, copied(exited(137, reason="OOMKilled")), READY):
        api.set_status(item, status)
    running.process.send_signal(signal.SIGCONT)
    expected = ["Ready", "ContainerFailed", "Ready", "OOMKilled", "Ready"]
    eventually(lambda: scene.history(item, "reason")[-5:], expected)


class PagedApi(BaseHTTPRequestHandler):
    """It lists one Notebook a page, and holds back all pages but the first until it is told."""

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query, resource = parse_qs(url.query), url.path.rpartition("/")[2]
        if "/notebooks/" in url.path:
            self.send_error(404)
            return
        if "watch" in query:
            server.ended.wait()
            return
        items, more = server.items.get(resource), ""
        if resource == "notebooks" and query.get("limit", ["1"]) != ["1"]:
            page = int(query.get("continue", ["0"])[0])
            if page:
                server.may_go_on.wait()
            items, more = items[page : page + 1], str(page + 1) * (page + 1 < len(items))
        self.send_response(404 if items is None else 200)
        self.end_headers()
        meta = {"resourceVersion": server.version, "continue": more}
        self.wfile.write(json.dumps({"metadata": meta, "items": items}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def paged(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), PagedApi) as server:
        server.may_go_on, server.ended = threading.Event(), threading.Event()
        server.kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.may_go_on.set()
        server.ended.set()
        server.shutdown()


def test_a_page_is_written_as_it_comes_but_no_row_is_closed_before_the_last(launch, paged, db):
    def start(version, names, pods):
        notebooks = [objects.notebook(READY, name, resourceVersion=version) for name in names]
        paged.version, paged.items = version, {"notebooks": notebooks, "pods": pods, "events": []}
        flags = ("--kubeconfig", paged.kubeconfig, "--database-url", db.url)
        return launch(*flags, "--controllers", "notebook")

    paged.may_go_on.set()
    first = start("1", ["gone", "last"], []).wait_ready()
    before = [("gone", "running", "Ready"), ("last", "running", "Ready")]
    eventually(lambda: db.tuples(PHASES), before)
    first.stop()

    paged.may_go_on.clear()
    crashed = objects.pod(objects.crashed(), resourceVersion="2")
    second = start("2", ["lab", "last"], [crashed])
    new = ("lab", "failed", "ContainerFailed")
    eventually(lambda: db.tuples(PHASES), [before[0], new, before[1]])
    assert second.http("/readyz")[0] == 503
    paged.may_go_on.set()
    eventually(lambda: db.tuples(PHASES), [("gone", "deleted", "Vanished"), new, before[1]])
    history = "SELECT name, count(*) FROM reconciler.transitions GROUP BY 1 ORDER BY 1"
    assert db.tuples(history) == [("gone", 2), ("lab", 1), ("last", 1)]
