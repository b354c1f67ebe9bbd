import gzip
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from tests.operators.olm import OlmScene
from tests.operators.scene import Stage


class CatalogServer(ThreadingHTTPServer):
    """Answers as catalogd does, with gzip and Last-Modified, or as `misbehave` has it."""

    def __init__(self, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.content, self.modified = "", "Mon, 01 Jan 2024 00:00:00 GMT"
        self.misbehave = None
        self.requests = []
        self.closing = threading.Event()

    def handle_error(self, *_):
        """Clients hang up on purpose here."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, dict(self.headers)))
        if server.misbehave:
            server.misbehave(self)
        elif self.headers["If-Modified-Since"] == server.modified:
            self.answer(304, b"")
        else:
            headers = {"Content-Encoding": "gzip", "Last-Modified": server.modified}
            self.answer(200, gzip.compress(server.content.encode()), **headers)

    def do_POST(self):
        self.do_GET()

    def drip(self, start):
        """Send the start of an answer, and then a space now and again until `closing`."""
        self.wfile.write(start)
        while not self.server.closing.wait(0.1):
            self.wfile.write(b" ")

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def stage(new_cluster):
    flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
    with new_cluster(flags=flags) as cluster:
        yield Stage(cluster)


@pytest.fixture
def olm(stage, launch, tmp_path, serve):
    """A cluster that serves OLM's own CRDs where a copy is at hand, and open ones otherwise."""
    real = os.environ.get("RECONCILER_TEST_UPSTREAM")
    stage.clear()
    stage.serve(
        "operators",
        *(("clusterextensions", "clustercatalogs") if real else ("extensions", "catalogs")),
    )
    return OlmScene(stage, launch, tmp_path, serve)


@pytest.fixture
def serve(tmp_path, starts_servers):
    """`serve(content)` starts a catalog server. With `tls`, its `ca` names a private CA's file."""
    servers = []

    def serve(content="", *, tls=False):
        authority, context, ca = None, None, tmp_path / "catalog-ca.crt"
        if tls:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            authority.cert_pem.write_to_path(ca)
        server = CatalogServer(context)
        server.content, server.ca, server.authority = content, ca, authority
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.closing.set()
        server.shutdown()
        server.server_close()
