"""In a real browser, a page is current or says in view that it isn't."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.serving import STUCK
from tests.support.sql import Sql
from tests.support.waiting import eventually

FAIL = """UPDATE reconciler.objects SET phase = 'RetryableFailure', cause = 'Exception',
          stuck = false, final = true, gpus_held = 0, message = 'it has failed'"""


class Gateway(BaseHTTPRequestHandler):
    """A proxy that signs people in. `server.ending` is how it answers once the session is over."""

    def do_GET(self):
        ending = self.server.ending
        if ending == "silence":
            self.server.resumed.wait()
        if ending in (None, "silence"):
            answer = self.server.site.get(self.path)
            self.answer(answer.status, answer.text, answer.headers.items())
        elif ending == "redirect" and self.path != "/login":
            self.answer(302, "", [("Location", "/login")])
        else:
            status = ending if ending != "redirect" else 200
            self.answer(status, "<h1>Log in</h1>", [("Content-Type", "text/html")])

    def answer(self, status, text, headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway(serve):
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.site = serve()
        server.ending = None
        server.resumed = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.resumed.set()
        server.shutdown()


@pytest.fixture
def long_list(rows):
    rows.writer()
    for number in range(30):
        rows.object(f"run-{number}", gpus_held=8, **STUCK)


def after_refreshes(page, holds):
    """Move a browser's clock on, one refresh at a time, until `holds()`."""

    def look():
        page.clock.fast_forward(10_000)
        return holds()

    eventually(look)


def scroll_to_the_end(page):
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    assert page.evaluate("scrollY") > 500


def test_a_selection_stays_and_freezes_nothing(serve, rows, page):
    rows.writer()
    rows.object("train", gpus_held=24, **STUCK)
    page.clock.install()
    page.goto(serve().url + "/namespaces/ns/jobsets/train")
    page.locator("h1").click(click_count=3)
    rows.db.execute(FAIL)
    after_refreshes(page, page.get_by_text("it has failed").is_visible)
    assert "holds 24" not in page.locator(".answer").text_content()
    assert page.evaluate("getSelection().toString()").strip() == "train"

    page.locator(".sentence").click(click_count=3)
    rows.db.execute("UPDATE reconciler.objects SET message = 'a better answer'")
    after_refreshes(page, page.get_by_text("a better answer").is_visible)


def test_outages_show_however_far_down_and_pass(serve, long_list, db, postgres, page):
    site, stale = serve(), page.locator("#stale")
    page.clock.install()
    page.goto(site.url)
    scroll_to_the_end(page)
    db.execute("UPDATE reconciler.scopes SET last_seen_at = now() - interval '5 min'")
    silence = page.get_by_text("has been silent")
    after_refreshes(page, silence.is_visible)
    expect(silence).to_be_in_viewport(ratio=1)

    admin, name = Sql(postgres.url()), db.value("SELECT current_database()")
    admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    admin.rows("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name)
    after_refreshes(page, lambda: "database can't be read" in stale.text_content())
    expect(stale).to_be_in_viewport(ratio=1)

    assert page.reload().status == 503
    admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    admin.close()
    after_refreshes(page, page.get_by_text("30 workloads are stuck").is_visible)


def test_behind_a_proxy_whose_session_ends(gateway, long_list, page):
    stale = page.locator("#stale")
    page.clock.install()
    page.goto(gateway.url)
    scroll_to_the_end(page)
    for ending in ("redirect", 200, 401, 403):
        gateway.ending = ending
        after_refreshes(page, lambda: "session may have ended" in stale.text_content())
        expect(stale).to_be_in_viewport(ratio=1)
        expect(page.locator(".objects li")).to_have_count(30)
        assert "null" not in page.locator("body").inner_text()
        gateway.ending = None
        after_refreshes(page, stale.is_hidden)

    gateway.ending = "silence"
    page.clock.run_for(30_000)
    expect(stale).to_be_in_viewport(ratio=1)


def test_a_paused_page_and_an_old_report_say_so(serve, long_list, page):
    site, stale = serve(), page.locator("#stale")
    page.clock.install()
    page.goto(site.url)
    page.get_by_role("button", name="Pause refreshing").click()
    expect(stale).to_contain_text("paused")
    expect(stale).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Resume refreshing").click()
    expect(stale).to_be_hidden()
    for path in ("/usage", "/nodes"):
        page.goto(site.url + path)
        expect(stale).to_be_hidden()
        page.clock.fast_forward(61_000)
        expect(stale).to_be_in_viewport(ratio=1)
