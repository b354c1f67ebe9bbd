"""A real API server that can't say who a caller is, or what they may see."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reconciler.kube.reviews import refuses_token
from reconciler.util.times import utcnow
from tests.support.serving import FAILED, Follower
from tests.support.waiting import eventually


class Reviewer(BaseHTTPRequestHandler):
    """The cluster's webhook. It knows the token `ada`, and lets her list in the namespace `ml`."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        spec = review["spec"]
        if review["kind"] in self.server.broken:
            self.send_error(400)  # the API server would spend seconds on retrying a 500
            return
        if review["kind"] == "TokenReview":
            status = {"authenticated": spec["token"] == "ada", "user": {"username": "ada"}}
        else:
            namespace = spec.get("resourceAttributes", {}).get("namespace")
            status = {"allowed": (spec.get("user"), namespace) == ("ada", "ml")}
        body = json.dumps(review | {"status": status}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def webhook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Reviewer) as server:
        server.broken = set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def cluster(new_cluster, webhook, tmp_path_factory):
    config = tmp_path_factory.mktemp("webhook") / "kubeconfig"
    server = {"server": f"http://127.0.0.1:{webhook.server_port}"}
    context = {"name": "hook", "context": {"cluster": "hook"}}
    entries = {"clusters": [{"name": "hook", "cluster": server}], "contexts": [context]}
    config.write_text(json.dumps(entries | {"current-context": "hook"}))
    flags = [
        "--authorization-mode=Webhook",
        f"--authorization-webhook-config-file={config}",
        "--authorization-webhook-cache-authorized-ttl=0",
        "--authorization-webhook-cache-unauthorized-ttl=0",
        f"--authentication-token-webhook-config-file={config}",
        "--authentication-token-webhook-cache-ttl=0",
    ]
    with new_cluster(flags=flags) as own:
        own.api.ensure_namespace("ml")
        yield own


def test_an_outage_of_the_webhook_is_no_refusal(serve, rows, cluster, webhook):
    site = serve("--auth", "kubernetes", "--kubeconfig", cluster.kubeconfig)
    rows.object("train", "ml", created_at=utcnow(), message="1", **FAILED)
    follower = Follower(site, "ada")
    paths = ("/", "/usage", "/nodes", "/api/v1/objects", "/namespaces/ml/jobsets/train")
    for broken in ("TokenReview", "SubjectAccessReview"):
        webhook.broken = {broken}
        try:
            assert {site.get(path, "ada").status for path in paths} == {503}
            assert follower.catch_up() == 503
        finally:
            webhook.broken = set()
    assert (follower.catch_up(), follower.seen) == (200, ["1"])
    assert site.get("/api/v1/objects", "ada").names == ["train"]
    assert site.get("/api/v1/objects", "someone-else").status == 401


def test_bad_tokens_of_service_accounts_are_refused(serve, tenant, cluster):
    site = serve("--auth", "kubernetes", "--kubeconfig", cluster.kubeconfig)
    ours, gone = tenant(), tenant()
    cluster.api.call("DELETE", f"/api/v1/namespaces/{gone.namespace}/serviceaccounts/{gone.name}")
    path = f"/api/v1/namespaces/{ours.namespace}/serviceaccounts/{ours.name}/token"
    foreign = cluster.api.call("POST", path, {"spec": {"audiences": ["other"]}})["status"]["token"]
    for token in (foreign, ours.token[:-8], ours.token[:-8] + "A" * 8, gone.token):
        eventually(lambda token=token: site.get("/api/v1/objects", token).status, 401)


@pytest.mark.parametrize(
    ("cause", "is_refused"),
    [
        ("service account token has expired", True),
        ("oidc: verify token: oidc: token is expired (Token Expiry: 2026-01-01)", True),
        ("oidc: authenticator not initialized", False),
        ('oidc: verify token: failed to verify signature: fetching keys Get "https://a"', False),
        ('Post "https://hook": x509: certificate has expired or is not yet valid', False),
        ("etcdserver: request timed out", False),
    ],
)
def test_only_a_fault_of_the_token_refuses_it(cause, is_refused):
    assert refuses_token(f"[invalid bearer token, {cause}]") is is_refused


def test_the_feed_misses_nothing_while_the_api_server_restarts(serve, rows, tenant, cluster):
    ours = tenant("jobsets")
    site = serve("--auth", "header", "--kubeconfig", cluster.kubeconfig)
    user = [("kubeflow-userid", ours.user)]
    follower = Follower(site, headers=user)
    row = rows.object("train", ours.namespace, message="1")
    assert follower.catch_up() == 200

    # The API server answers before it has loaded its roles, and these make that take a while.
    rules = [{"apiGroups": [""], "verbs": ["get"], "resources": [f"r{n}" for n in range(50_000)]}]
    for number in range(30):
        meta = {"name": f"large-{number}", "namespace": "ml"}
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "rules": rules}
        cluster.api.create(role | {"metadata": meta})
    cluster.stop_apiserver()
    rows.transition(row, 2, message="2")
    statuses = set()
    with ThreadPoolExecutor() as thread:
        starting = thread.submit(cluster.start_apiserver)
        while not starting.done():
            statuses.add(follower.catch_up())
        starting.result()
    assert statuses - {200} == {503}
    assert (follower.catch_up(), follower.seen) == (200, ["1", "2"])
    assert site.get("/api/v1/objects", headers=user).names == ["train"]
