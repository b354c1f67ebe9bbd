"""What must hold for every entry of KINDS. A kind joins by having recordings under its name."""

import copy
import random
from collections import Counter
from datetime import timedelta

import pytest

from reconciler.explain.playback import Playback
from reconciler.kinds import KINDS
from reconciler.model.objects import Change
from reconciler.sandbox.replay import load_recording
from reconciler.settings import Settings
from tests.chart.helm import every
from tests.support.endings import recording_names
from tests.support.playback import Player, Replica, delayed, events_of, explain
from tests.support.process import cli

RECORDINGS = [(kind, name) for kind in KINDS for name in recording_names(kind.name)]
# By this time after its last event, no verdict still waits for a slower stream.
SETTLING = timedelta(seconds=10)

each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
each_recording = pytest.mark.parametrize(
    ("kind", "name"), RECORDINGS, ids=[name for _, name in RECORDINGS]
)


def lines_for(kind, name):
    watched = {watch.resource.kind for watch in kind.watches}
    return [line for line in load_recording(name) if line["object"]["kind"] in watched]


def streams_of(lines):
    return sorted({line["object"]["kind"] for line in lines})


def outcome(row):
    culprits = [(failure.attempt, failure.pod, failure.reason) for failure in row.failures]
    return row.state, row.last_failure_reason, culprits


def outcomes(player, at):
    player.advance(at)
    player.now = at
    return {uid: outcome(row) for uid, row in player.judge().rows.items()}


def played(kind, events, judged=lambda: True):
    player = Player(kind)
    for event in events:
        player.take(event, judge=judged())
    return player


@each_kind
def test_it_has_recordings(kind):
    assert recording_names(kind.name)


@each_recording
@pytest.mark.slow
def test_it_ends_the_same_when_a_stream_is_two_seconds_late(kind, name):
    lines = lines_for(kind, name)
    events = events_of(lines)
    end = events[-1].time + SETTLING
    expected = outcomes(played(kind, events), end)
    assert expected
    for slow in streams_of(lines):
        assert outcomes(played(kind, events_of(delayed(lines, {slow: 2}))), end) == expected, slow


@each_recording
@pytest.mark.slow
def test_it_ends_the_same_when_the_queue_collapses_events(kind, name):
    events, chance = events_of(lines_for(kind, name)), random.Random(name)
    end = events[-1].time + SETTLING
    expected = outcomes(played(kind, events), end)
    for share in (0, 0.1, 0.5):
        player = played(kind, events, lambda share=share: chance.random() < share)
        assert outcomes(player, end) == expected, share


@each_recording
@pytest.mark.slow
def test_judging_changes_no_evidence(kind, name):
    """After any event, a tracker that has judged all along says what one that never has says."""
    events = events_of(lines_for(kind, name))
    judged = Player(kind)
    for count, event in enumerate(events, 1):
        judged.take(event)
        if count % 7 == 0 or count == len(events):
            fresh = Playback([kind], Settings())
            for earlier in events[:count]:
                fresh.observe([earlier], earlier.time)
            trackers = (judged.engine.tracker, fresh.engines[kind.name].tracker)
            for uid in judged.rows:
                ours, theirs = (tracker.judge(uid, None, event.time) for tracker in trackers)
                assert ours == theirs, count


@each_recording
@pytest.mark.slow
def test_a_restart_after_any_event_changes_no_verdict_and_loses_no_cause(kind, name):
    events, player = events_of(lines_for(kind, name)), Player(kind)
    for count, event in enumerate(events, 1):
        before = player.take(event).judge().rows
        after = player.restart().rows
        assert {uid: (row.state, row.failures) for uid, row in after.items()} == {
            uid: (row.state, row.failures) for uid, row in before.items()
        }, count
    end = events[-1].time + SETTLING
    assert outcomes(player, end) == outcomes(played(kind, events), end)
    writes = player.writes
    assert player.restart().writes == writes


def listed(kind, events, now, order):
    """Return the verdicts of a new process whose lists come in this order of their watches."""
    playback = Playback([kind], Settings())
    engine = playback.engines[kind.name]
    heard = [each for event in events for each in playback.events_of(event)]
    for slot, _, change, item in sorted(heard, key=lambda each: order(each[0])):
        engine.observe(engine.watches[slot].name, change, item, now)
    for uid in engine.versions:
        engine.judge(uid, now)
    rows = (entry.record.row for entry in engine.buffer.entries.values())
    return {row.uid: (outcome(row), row.message, row.gpus_held) for row in rows}


@each_recording
def test_the_verdict_is_the_same_when_the_objects_are_listed_after_their_evidence(kind, name):
    cluster = {}
    for count, event in enumerate(events_of(lines_for(kind, name))):
        cluster[uid := event.value["metadata"]["uid"]] = event
        if event.change is not Change.SEEN:
            del cluster[uid]
        if count % 9 == 0:
            scene = kind, cluster.values(), event.time + SETTLING
            assert listed(*scene, lambda slot: -slot) == listed(*scene, lambda slot: slot), count


@pytest.mark.parametrize("leftovers_come_first", [True, False])
def test_a_trainjob_that_is_listed_last_gets_its_own_pods_and_not_an_earlier_ones(
    leftovers_come_first,
):
    kind = next(kind for kind in KINDS if kind.name == "trainjob")
    player = Player(kind)
    for event in events_of(lines_for(kind, "trainjob/deadline")):
        if player.take(event).rows and player.row.details.pods_running == 2:
            break
    own = list(player.cluster.values())
    leftover = copy.deepcopy(next(each for each in own if each.kind == "Pod"))
    leftover.value["metadata"] |= {"uid": "old", "creationTimestamp": "2020-01-01T00:00:00Z"}
    leftover.value["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-uid"] = "an earlier JobSet"
    both = [leftover, *own] if leftovers_come_first else [*own, leftover]
    expected = listed(kind, own, player.now, lambda slot: slot)
    assert [held for *_, held in expected.values()] == [2]
    assert listed(kind, both, player.now, lambda slot: -slot) == expected


@each_recording
@pytest.mark.slow
def test_a_standby_with_a_late_stream_takes_over_and_doubles_no_transition(kind, name):
    lines, chance = lines_for(kind, name), random.Random(name)
    events = events_of(lines)
    end = events[-1].time + SETTLING

    def states(replica):
        return [(step.row.uid, step.row.state) for step in replica.transitions]

    def states_alone(events):
        replica = Replica(kind, leads=True).follow(events)
        outcomes(replica, end)
        return Counter(states(replica))

    # The leader is played once, and what it has stored is noted after each event.
    leader = Replica(kind, leads=True)
    stored = [(leader.follow([event]).stored, states(leader)) for event in events]
    expected = outcomes(leader, end)
    undisturbed = Counter(states(leader))
    for slow in streams_of(lines):
        late = events_of(delayed(lines, {slow: 2}))
        for cut in chance.sample(range(len(events)), min(4, len(events))):
            time = events[cut].time
            rows, leaders_states = stored[cut]
            standby = Replica(kind, leads=False).follow(e for e in late if e.time <= time)
            standby.take_over(rows, time).follow(e for e in late if e.time > time)
            assert outcomes(standby, end) == expected, (slow, cut)
            history = Counter(leaders_states + states(standby))
            if history - undisturbed:
                assert not history - (undisturbed | states_alone(late)), (slow, cut)


@each_kind
def test_explain_gives_the_columns_of_its_view(kind, db):
    assert cli("migrate", "--database-url", db.url).returncode == 0
    items = explain(load_recording(recording_names(kind.name)[0]))
    item = next(item for item in items if item["kind"] == kind.title)
    query = "SELECT attname FROM pg_attribute WHERE attrelid = $1::text::regclass"
    columns = {name for (name,) in db.tuples(query, f"reconciler.{kind.view}")}
    assert set(item) - {"failures"} == columns | {"kind", "transitions", "gpu_seconds"}
    assert item["phase"] in kind.presentation.phases


@each_kind
def test_the_chart_grants_it_what_it_watches_and_no_more(kind, helm):
    items = helm.render({other.name: {"enabled": other is kind} for other in KINDS})
    granted = {
        (group, resource, verb)
        for role in every(items, "ClusterRole")
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    needed = {
        (watch.resource.group, watch.resource.plural, verb)
        for watch in kind.watches
        for verb in ("list", "watch")
    }
    assert granted == needed | (set() if kind.cluster_scoped else {("", "events", "create")})
