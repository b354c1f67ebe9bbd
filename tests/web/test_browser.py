"""The pages in a real browser."""

from datetime import timedelta

from playwright.sync_api import expect

from reconciler.sandbox.kubelet import Kubelet
from reconciler.util.times import utcnow
from tests.support.logs import complaint, own_error
from tests.support.objects import (
    READY_POD,
    T0,
    condition,
    crashed,
    jobset,
    replicated,
    template,
    worker,
)
from tests.support.process import cli
from tests.support.serving import FAILED, STUCK, ago
from tests.support.waiting import eventually

HOSTILE = "<img src=x onerror=alert(1)></script></title>\"'{{7*7}} <!channel> \x1b[31m\u202e"
SHOWN = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


def test_from_the_list_to_an_excerpt_and_the_report(serve, start, scene, api, db, page):
    with Kubelet(api, f"node-of-{scene.namespace}") as kubelet:
        start("--controllers", "jobset", "--logs", "--silent-after", "0")
        site = serve()
        run, pods = scene.create(jobset(jobs=[replicated(gpus=8)])), []
        # The ranks end before all their creation times, or a later one would seem a replacement.
        end = (utcnow() - T0).total_seconds() - 2
        scheduled = {"conditions": [condition("PodScheduled", seconds=end - 3600)]}
        for rank, log in enumerate((complaint(), own_error(), complaint())):
            item = worker(rank, READY_POD | scheduled, of=run, name=f"rank-{rank}")
            kubelet.logs[f"rank-{rank}"] = log
            pods.append(scene.create(item | template(gpus=8, nodeName=kubelet.node)))
        scene.expect(run, phase="Running")

        page.clock.install()
        page.goto(site.url)
        expect(page.locator("h1")).to_have_text("Nothing is stuck or failed")
        for pod in pods:
            api.set_status(pod, crashed(seconds=end) | scheduled)
        api.set_status(run, {"conditions": [condition("Failed", reason="FailedJobs")]})
        scene.expect(run, final=True, primary_pod="rank-1")
        eventually(lambda: db.value("SELECT count(*) FROM reconciler.failure_logs"))

    # The page refreshes itself, and keeps what is being typed.
    page.keyboard.press("/")
    page.keyboard.type("trai")
    page.clock.fast_forward(10_000)
    expect(page.locator("h1")).to_have_text("1 workload is stuck or failed")
    page.keyboard.press("Enter")
    page.wait_for_url("**/?q=trai*")
    link = page.get_by_role("link", name="train", exact=True)
    for _ in range(20):
        if not link.evaluate("link => link === document.activeElement"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")

    expect(page.locator("#failure h2")).to_contain_text("Rank workers/0/1 is to blame")
    expect(page.locator(".ranks .culprit")).to_contain_text("workers/0/1")
    expect(page.locator("pre mark")).to_have_text("IndexError: Target 17 is out of bounds.")
    page.get_by_role("button", name="Copy").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == f"kubectl logs -n {scene.namespace} rank-1 -c main"

    page.locator("#history summary").click()
    as_of = page.locator("#as-of").element_handle()
    page.clock.fast_forward(10_000)
    eventually(lambda: not as_of.evaluate("old => old.isConnected"))
    expect(page.locator("#history table")).to_be_visible()
    expect(page.locator("#history summary")).to_be_focused()

    held = "SELECT sum(gpus * (ended_at - started_at)) FROM reconciler.gpu_usage"
    eventually(lambda: db.value(held), timedelta(hours=24))
    page.get_by_role("link", name="Usage").click()
    expect(page.locator(".tiles")).to_contain_text("GPU-hours held24.00")
    expect(page.locator("#groups tbody th")).to_have_text(scene.namespace)
    page.get_by_role("link", name="kind").click()
    expect(page.locator("#groups tbody th")).to_have_text("JobSet")
    expect(page.locator("#causes")).to_contain_text("Exception")
    page.get_by_role("link", name="Nodes").click()
    expect(page.locator("tbody th")).to_contain_text(kubelet.node)

    page.goto(site.url)
    site.stop()
    page.clock.fast_forward(10_000)
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")


def test_hostile_text_stays_text_and_attempts_are_to_scale(serve, rows, page, tmp_path):
    rows.writer(cluster=HOSTILE, hours=1)
    texts = dict.fromkeys(("cluster", "message", "team", "created_by", "image", "cause"), HOSTILE)
    details = {"pods": 4, "troubled_pod": HOSTILE, "queue": HOSTILE}
    began = ago(hours=4)
    row = rows.object(
        HOSTILE.replace("{{7*7}}", ""), since=began, details=details, **texts, attempt=0
    )
    rows.transition(row, 2, attempt=1, at=began + timedelta(hours=1))
    rows.transition(row, 3, attempt=1, at=began + timedelta(hours=4), **FAILED)
    rows.db.execute("UPDATE reconciler.objects SET phase = 'RetryableFailure', final = true")
    words = dict.fromkeys(("node", "pod", "replicated_job", "summary", "why"), HOSTILE)
    rows.failure(row, f"first\n{HOSTILE}\n{'x' * 500}", **words, cause="GpuHardware")
    rows.usage(row, "running", began, 3, node=HOSTILE)
    rows.usage(row, "stuck", began, 1, node=HOSTILE, cause=HOSTILE)
    rows.object("x" * 253, message="y" * 8000, **STUCK)
    site = serve()

    def check():
        assert SHOWN in page.locator("main").text_content()
        assert page.locator("main img, main script").count() == 0
        assert not {"\x1b", "\u202e"}.intersection(page.content())
        assert fits_a_phone(page)

    response = page.goto(site.url)
    assert "default-src 'none'" in response.headers["content-security-policy"]
    check()
    page.get_by_label("Search").fill(HOSTILE[:20])
    page.keyboard.press("Enter")
    expect(page.locator(".objects li")).to_have_count(1)
    check()
    page.locator("a.name").click()
    expect(page.locator("pre mark")).to_have_text(SHOWN)
    check()
    first, second = (bar.bounding_box() for bar in page.locator(".lanes rect").all())
    assert round(second["width"] / first["width"], 1) == 3
    assert abs(first["x"] + first["width"] - second["x"]) < 1

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour[4:].partition(",")[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50

    for path in ("/nodes", "/usage?by=team"):
        page.goto(site.url + path)
        check()
    with page.expect_download() as saving:
        page.get_by_role("link", name="Save as a file").click()
    saving.value.save_as(tmp_path / "saved.html")
    made = cli("report", "--by", "team", "-o", "html", "--database-url", rows.db.url)
    (tmp_path / "made.html").write_text(made.stdout)
    for name in ("saved.html", "made.html"):
        page.goto((tmp_path / name).as_uri())
        check()
        assert brightness() < 50 and page.locator("[href], [src], script").count() == 0
        expect(page.locator(".tiles")).to_contain_text("at most 75%")
        for chart, side in (("#groups", "width"), ("#days", "height")):
            running, stuck = (
                sum(bar.bounding_box()[side] for bar in page.locator(f"{chart} rect.{state}").all())
                for state in ("running", "stuck")
            )
            assert round(running / stuck, 1) == 3
