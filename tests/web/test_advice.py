"""The pages say what a cause means and what to do, in the catalogue's words."""

FAILED = dict(phase="RetryableFailure", reason="ContainerFailed", final=True)


def test_a_page_explains_its_cause_once(serve, rows):
    run = rows.object("shm", cause="SharedMemory", message="rank 1 failed: bus error", **FAILED)
    rows.failure(run, cause="SharedMemory", message="bus error")
    text = serve().get("/namespaces/ns/runs/shm").text
    assert text.count("<code>/dev/shm</code> is too small.") == 1
    assert "Mount an <code>emptyDir</code> with <code>medium: Memory</code> there." in text
    assert 'class="quote"' not in text


def test_a_run_that_has_recovered_explains_its_last_failure(serve, rows):
    run = rows.object("again", attempt=1, message="running")
    rows.failure(run, reason="OOMKilled", message="running")
    text = serve().get("/namespaces/ns/runs/again").text
    assert "Raise its memory limit, or use less." in text
    assert '<p class="quote">running</p>' in text


def test_another_components_reason_gets_no_advice(serve, rows):
    rows.object("odd", cause="SysctlForbidden", **FAILED)
    answer = serve().get("/namespaces/ns/runs/odd").text
    assert "SysctlForbidden" in answer and "What to do" not in answer
