"""The informer against a scripted server, for faults that a real one won't produce on demand."""

import asyncio
import json
import re
import socket
import sys
import time

import pytest
import structlog
from aiohttp import web
from aiohttp.test_utils import TestServer

from reconciler.kube import continuity, recovery, watch
from reconciler.kube import informer as informers
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.kube.relist import Intact
from reconciler.model.objects import LabelledObject, Resource
from reconciler.telemetry.metrics import Metrics
from reconciler.util.backoff import Backoff
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import utcnow
from tests.support.kubeconfig import write_kubeconfig
from tests.support.waiting import soon

THINGS = Resource("example.com/v1", "Thing", "things", LabelledObject, "team")


def thing(name, version="1", **meta):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": version} | meta}


def line(kind, item):
    return json.dumps({"type": kind, "object": item}).encode() + b"\n"


def page(*items, version="10", more=""):
    body = {
        "metadata": {"resourceVersion": version, "continue": more},
        "items": list(items) or None,
    }
    return web.json_response(body)


def refusal(code, message="no", **headers):
    return web.json_response({"code": code, "message": message}, status=code, headers=headers)


def stream(*chunks, then="end"):
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(0)
        if then == "hang":
            await asyncio.Event().wait()
        if then == "reset":
            await asyncio.sleep(0.05)
            request.transport.abort()
        return response

    return answer


class Scene:
    def __init__(self):
        self.answers, self.requests, self.times, self.heard = [], [], [], []
        self.metrics = Metrics()
        # The cluster's newest version, and what discovery answers.
        self.newest, self.groups = "1000", None

    async def discover(self, request):
        if self.groups is None:
            return refusal(404)
        return web.json_response({"groups": self.groups, "resources": [{"name": "things"}]})

    async def handle(self, request):
        if request.query.get("limit") == "1":
            return page(version=self.newest)
        self.requests.append(dict(request.query))
        self.times.append(time.monotonic())
        answer = self.answers.pop(0) if self.answers else stream(then="hang")
        return (
            await answer(request)
            if callable(answer) and not isinstance(answer, web.Response)
            else answer
        )

    def hear(self, change, item, _):
        self.heard.append(f"{change.name} {item.metadata.uid}")
        if item.metadata.name == "poison":
            raise ZeroDivisionError

    async def play(self, *answers):
        """Give these answers; return what was asked, up to the request that comes after them."""
        self.answers += answers
        self.task = asyncio.create_task(self.informer.run())
        await soon(lambda: len(self.requests) > len(answers) or self.task.done())
        return [
            f"watch {asked['resourceVersion']}" if "watch" in asked else "list"
            for asked in self.requests[: len(answers) + 1]
        ]

    def metric(self, name):
        return self.metrics.registry.get_sample_value(
            f"reconciler_informer_{name}", {"resource": "things"}
        )

    def said(self, words):
        return [entry for entry in self.logs if words in str(entry)]


@pytest.fixture
async def scene(tmp_path, monkeypatch, starts_servers):
    monkeypatch.setattr(recovery, "BACKOFF", Backoff(0.02, 1))
    monkeypatch.setattr(recovery, "ABSENT_POLL_SECONDS", 0.02)
    scene = Scene()
    application = web.Application()
    application.router.add_get("/apis/example.com/v1/things", scene.handle)
    for path in ("/apis", "/apis/example.com/v2"):
        application.router.add_get(path, scene.discover)
    async with TestServer(application, host="127.0.0.1") as server:
        write_kubeconfig(tmp_path / "config", server.port)
        async with Client(str(tmp_path / "config"), None, scene.metrics) as client:
            with structlog.testing.capture_logs() as scene.logs:
                scene.client = client
                scene.informer = Informer(client, THINGS, scene.hear, scene.metrics)
                yield scene
            scene.task.cancel()
            await asyncio.wait([scene.task])


async def test_lists_in_pages_and_watches_from_the_lists_version(scene):
    asked = await scene.play(page(thing("a", "99"), more="next"), page(thing("b")))
    assert (asked, scene.heard) == (["list", "list", "watch 10"], ["SEEN a", "SEEN b"])
    first, second, watching = scene.requests
    assert (first, second["continue"]) == ({"labelSelector": "team", "limit": "500"}, "next")
    assert watching["allowWatchBookmarks"] == "true" and 45 <= int(watching["timeoutSeconds"]) <= 75


async def test_an_expired_page_starts_over_and_the_second_time_unpaged(scene):
    broken = [answer for _ in "12" for answer in (page(thing("partial"), more="x"), refusal(410))]
    await scene.play(*broken, page(thing("a")))
    assert scene.heard == ["SEEN partial", "SEEN partial", "SEEN a", "VANISHED partial"]
    assert [("limit" in q, "continue" in q) for q in scene.requests[2:5]] == [
        (True, False),
        (True, True),
        (False, False),
    ]


@pytest.mark.parametrize(
    "loss",
    [
        lambda: refusal(410),
        lambda: stream(line("ERROR", {"code": 410, "metadata": {}})),
        lambda: refusal(504, "Timeout: Too large resource version: 10, current: 2"),
        lambda: stream(line("ERROR", {"code": 504, "message": "Too large resource version"})),
    ],
)
async def test_a_lost_version_relists_and_reports_the_difference(scene, loss):
    before = page(thing("same"), thing("changed"), thing("x", uid="old"))
    after = page(thing("same"), thing("changed", "2"), thing("x", uid="new"), version="20")
    assert await scene.play(before, loss(), after) == ["list", "watch 10", "list", "watch 20"]
    assert scene.heard[3:] == ["VANISHED old", "SEEN changed", "SEEN new"]
    assert scene.metric("relists_total") == 1


@pytest.mark.parametrize(
    "fault",
    [
        lambda: refusal(429),
        lambda: web.Response(status=502, text="<html>"),
        lambda: stream(then="reset"),
        lambda: stream(line("ADDED", thing("cut", "13"))[:-9]),
        lambda: stream(line("ERROR", {"code": 500})),
    ],
)
async def test_other_faults_resume_without_a_relist(scene, fault):
    events = stream(line("ADDED", thing("a", "11")), line("BOOKMARK", thing("", "12")))
    assert await scene.play(page(), events, fault()) == ["list", "watch 10", "watch 12", "watch 12"]
    assert scene.heard == ["SEEN a"]


async def test_retry_after_is_honoured(scene):
    await scene.play(page(), refusal(429, **{"Retry-After": "1"}))
    assert scene.times[2] - scene.times[1] >= 0.99


async def test_streams_that_close_at_once_are_backed_off(scene):
    await scene.play(page(), *(stream() for _ in range(5)))
    assert scene.times[6] - scene.times[5] >= 0.02 * 2**4 - 0.01
    assert len(scene.said("closed at once")) == 1


async def test_a_silently_dead_connection_is_replaced(scene, monkeypatch):
    monkeypatch.setattr(watch, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(watch, "OVERDUE_SECONDS", 0.1)
    assert await scene.play(page(), stream(then="hang")) == ["list", "watch 10", "watch 10"]


async def test_watches_that_are_only_ever_accepted_are_no_contact(scene, monkeypatch):
    monkeypatch.setattr(watch, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(watch, "OVERDUE_SECONDS", 0.1)
    monkeypatch.setattr(recovery, "BACKOFF", Backoff(0.02, 0.02))
    monkeypatch.setattr(informers, "DEAF_AFTER_SECONDS", 3)
    await scene.play(page())
    await soon(lambda: re.match("no contact.*no answer in time", scene.informer.problem() or ""))
    scene.answers += [stream(line("ADDED", thing("a", "11")), then="hang")]
    await soon(scene.informer.problem, None)


async def test_lines_are_put_together_and_an_endless_one_is_given_up(scene):
    split, huge = line("ADDED", thing("split", "11")), [b"x" * 2**20] * 20
    await scene.play(
        page(),
        stream(split[:7], split[7:30], split[30:], *huge, b"\n" + line("ADDED", thing("next"))),
    )
    assert scene.heard == ["SEEN split", "SEEN next"]
    assert len(scene.said("16 MiB")) == 1


async def test_a_bad_object_is_counted_logged_once_and_not_deleted(scene):
    def bad(version):
        return thing("a", version, labels=7)

    first = page(thing("a"), thing("nulls", labels=None), thing("poison"), 5)
    events = stream(line("MODIFIED", bad("11")), b"{]\n", line("ERROR", {"code": 410}))
    second = page(
        bad("12"), thing("nulls"), thing("poison"), thing("b", annotations={"k": "\ud800"})
    )
    await scene.play(first, events, second, stream(line("DELETED", bad("13"))))
    assert scene.heard == ["SEEN a", "SEEN nulls", "SEEN poison", "SEEN b", "DELETED a"]
    assert scene.metric("undecodable_total") == 4
    assert len([entry for entry in scene.said("malformed") if entry["name"] == "a"]) == 1


async def test_a_refusal_is_never_an_empty_list(scene):
    await scene.play(
        page(thing("a")), refusal(410), refusal(401), refusal(403), refusal(404), refusal(404)
    )
    assert scene.heard == ["SEEN a"]
    assert scene.said("grant the verb list on things.example.com")
    assert len(scene.said("idle until")) == 1


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda _: refusal(403), "grant the verb watch"),
        (lambda _: web.Response(body=line("ERROR", {"code": 500})), "HTTP 500"),
        (lambda _: web.Response(text="<html>\n"), "closed at once"),
        (
            lambda q: (
                refusal(410 if "watch" in q else 500)
                if q.keys() & {"watch", "continue"}
                else page(more="x")
            ),
            "HTTP 500",
        ),
    ],
    ids=["forbidden", "an error in the stream", "a login page", "a relist that never ends"],
)
async def test_answers_that_bring_nothing_are_no_contact(scene, monkeypatch, answer, words):
    monkeypatch.setattr(informers, "DEAF_AFTER_SECONDS", 1.5)
    monkeypatch.setattr(recovery, "BACKOFF", Backoff(0.05, 0.05))
    broken = True

    async def respond(request):
        scene.answers.append(respond)
        if broken:
            return answer(request.query)
        return await stream(then="hang")(request) if "watch" in request.query else page()

    await scene.play(page(), respond)
    await soon(lambda: re.match(f"no contact.*{words}", scene.informer.problem() or ""))
    broken = False
    await soon(scene.informer.problem, None)


async def test_a_selector_that_the_server_refuses_ends_the_program(scene):
    await scene.play(refusal(400, "unable to parse requirement"))
    assert scene.task.exception().subgroup(ReconcilerError)


async def test_events_that_come_close_together_share_one_turn(scene, monkeypatch):
    monkeypatch.setattr(watch, "GATHER_SECONDS", 3)
    monkeypatch.setattr(watch, "LONGEST_GATHER_SECONDS", 3)
    turns = {}
    await scene.informer.subscribe(lambda _, item, now: turns.update({item.metadata.uid: now}))
    turns.clear()

    async def answer(request):
        response = await stream(line("ADDED", thing("first")))(request)
        await soon(lambda: turns)
        # The large one wakes the reader early; the last stays with the kernel until the turn.
        for name, size in (("small", 1), ("large", 2 * watch._FLOOD_BYTES), ("last", 1)):
            await response.write(line("ADDED", thing(name, padding="x" * size)))
            await asyncio.to_thread(int)  # the loop polls its sockets meanwhile
        await asyncio.Event().wait()

    scene.answers += [page(), answer]
    await scene.play()
    await soon(lambda: len(turns), 4)
    assert turns["first"] < turns["small"] == turns["large"] == turns["last"]


@pytest.mark.skipif(sys.platform != "linux", reason="only there is the kernel asked to wait")
async def test_a_watch_that_ends_while_gathering_leaves_its_connection_alert(scene, monkeypatch):
    monkeypatch.setattr(watch, "GATHER_SECONDS", 2)
    monkeypatch.setattr(watch, "LONGEST_GATHER_SECONDS", 2)
    marks, wake_for = [], watch._wake_for

    def note_mark(transport, size):
        wake_for(transport, size)
        sock = transport.get_extra_info("socket")
        marks.append(sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT))

    async def ends_in_a_flood(request):
        response = await stream(line("ADDED", thing("first", "11")))(request)
        await soon(lambda: marks)
        await response.write_eof(
            line("ADDED", thing("large", "12", padding="x" * 2 * watch._FLOOD_BYTES))
        )
        return response

    monkeypatch.setattr(watch, "_wake_for", note_mark)
    await scene.play(page(), ends_in_a_flood, stream(line("ADDED", thing("small", "13"))))
    assert scene.heard == ["SEEN first", "SEEN large", "SEEN small"]
    assert marks[:2] == [watch._FLOOD_BYTES, 1]


@pytest.mark.parametrize(
    ("answers", "catch_up", "complete"),
    [
        (list, -1, False),
        (lambda: [stream(line("ADDED", thing("a", "11")))], 60, False),
        (lambda: [stream(line("ADDED", thing("a", "11")))], -1, True),
        (lambda: [refusal(410), page()], 60, True),
        (lambda: [refusal(404), refusal(404)], 60, False),
    ],
    ids=["only accepted", "still catching up", "caught up", "listed again", "not served"],
)
async def test_what_shows_that_nothing_is_outstanding(
    scene, monkeypatch, answers, catch_up, complete
):
    monkeypatch.setattr(continuity, "CATCH_UP_SECONDS", catch_up)
    moments = []

    async def first_list(_):
        await asyncio.sleep(0.02)  # the loop's clock ticks in milliseconds
        moments.append(utcnow())
        await asyncio.sleep(0.02)
        return page(thing("cached"))

    await scene.play(first_list, *answers())
    [watching] = scene.informer.streams
    assert watching.has_delivered_all_before(moments[0]) == complete


@pytest.mark.parametrize(("version", "is_restore"), [("3", False), ("7", True)])
async def test_after_an_outage_the_cache_is_compared_at_its_own_version(scene, version, is_restore):
    restores = []
    scene.informer.on_restored.append(lambda _: restores.append(list(scene.heard)))
    news = line("ADDED", thing("b", "11"))
    outage = [refusal(503), refusal(503), stream(news)]
    asked = await scene.play(
        page(thing("a", "3")), *outage, page(thing("a", version)), stream(news)
    )
    assert asked == ["list", *["watch 10"] * 3, "list", "watch 10", "watch 11"]
    assert (scene.requests[4]["resourceVersion"], scene.heard[-1]) == ("10", "SEEN b")
    assert restores == [["SEEN a", "SEEN a"]] * is_restore


@pytest.mark.parametrize(
    ("then", "is_restore"),
    [(list, True), (lambda: [stream(line("ADDED", thing("b", "11")))], False)],
    ids=["out of touch since", "has worked since"],
)
async def test_objects_that_only_vanish_are_undone_if_another_stream_has_seen_a_restore(
    scene, then, is_restore
):
    async def another_notices(_):
        await asyncio.sleep(0.01)  # the loop's clock ticks in milliseconds
        watch.ListWatch(scene.client, THINGS).note_restore()
        return refusal(503)

    restores = []
    scene.informer.on_restored.append(restores.append)
    kept, relisted = thing("kept", "3"), [refusal(410), page(thing("kept", "3"), version="20")]
    await scene.play(page(kept, thing("undone", "9")), another_notices, *then(), *relisted)
    assert "VANISHED undone" in scene.heard and restores == [Intact(3)] * is_restore


async def test_events_that_came_just_before_a_break_are_delivered(scene):
    async def breaks_while_events_gather(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(line("ADDED", thing("a", "11")))
        while not scene.heard:
            await asyncio.sleep(0)
        await response.write(line("DELETED", thing("a", "12")))
        request.transport.close()
        return response

    await scene.play(page(), breaks_while_events_gather)
    assert scene.heard == ["SEEN a", "DELETED a"]


async def test_a_version_that_cannot_be_compared_is_watched_from_and_then_listed(scene):
    news = line("ADDED", thing("b", "11"))
    outage = [refusal(503), refusal(503), stream(news), refusal(410)]
    asked = await scene.play(page(), *outage, stream(news), page(version="20"))
    assert asked[4:] == ["list", "watch 10", "list", "watch 20"]
    assert scene.heard == ["SEEN b", "VANISHED b"]


async def test_throttling_is_no_outage(scene):
    assert "list" not in (await scene.play(page(), *(refusal(429) for _ in range(3))))[1:]
    assert int(scene.requests[-1]["timeoutSeconds"]) >= 45


@pytest.mark.parametrize(
    ("groups", "heard"),
    [
        ([], ["SEEN a", "VANISHED a"]),
        ([{"name": "example.com", "versions": [{"groupVersion": "example.com/v2"}]}], ["SEEN a"]),
    ],
    ids=["removed", "served in another version"],
)
async def test_objects_go_with_their_crd_only_if_discovery_agrees(scene, groups, heard):
    scene.groups = groups
    asked = await scene.play(page(thing("a")), *(refusal(404) for _ in range(3)))
    assert (scene.heard, asked[2:]) == (heard, ["list"] * 3)
    assert ("example.com/v2" in scene.informer.streams[0].error) == bool(groups)
