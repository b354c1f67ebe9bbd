"""What the engine holds while the database is away stays within its bound."""

import gc
import tracemalloc

import pytest

from reconciler.engine import accounts, buffer, core
from reconciler.engine.core import Engine
from reconciler.kinds.jobset import JOBSET
from reconciler.kinds.notebook import NOTEBOOK
from reconciler.model.objects import Change
from reconciler.settings import Settings
from reconciler.util.decoding import convert
from tests.support import objects
from tests.support.objects import at, copied, crashed, exited, jobset, notebook, waiting, worker

BOUND = 2**20


@pytest.fixture(autouse=True)
def small_bound(monkeypatch):
    monkeypatch.setattr(buffer, "BACKLOG_BYTES", BOUND)
    monkeypatch.setattr(core, "ENDED_ROWS_BYTES", BOUND // 2)
    tracemalloc.start()
    yield
    tracemalloc.stop()


def see(engine, item, second, change=Change.SEEN):
    watch = next(w for w in engine.watches if w.resource.kind == item["kind"])
    for uid in engine.observe(watch.name, change, convert(item, watch.resource.shape), at(second)):
        engine.judge(uid, at(second))


def freed_by(action):
    gc.collect()
    before, _ = tracemalloc.get_traced_memory()
    action()
    gc.collect()
    freed = before - tracemalloc.get_traced_memory()[0]
    assert freed > BOUND / 4
    return freed


def counting_engine(kind):
    engine, dropped = Engine(kind, Settings()), []
    engine.buffer.on_dropped = engine.accounts.on_dropped = dropped.append
    return engine, dropped


@pytest.mark.parametrize("message", ["x" * 2000, "😀" + "x" * 2000, ""], ids=["long", "wide", "no"])
@pytest.mark.slow
def test_the_backlog_is_bounded_in_bytes(message):
    engine, dropped = counting_engine(NOTEBOOK)
    for second in range(2600):
        state = exited(1, message=message) if second % 2 else waiting("ContainerCreating")
        see(engine, notebook(copied(state), labels={"second": str(second) * 15}), second)
    assert sum(dropped) + engine.buffer.backlog_size == 2599 and dropped
    assert freed_by(vars(engine).clear) < 1.15 * BOUND


@pytest.mark.slow
def test_deleted_runs_keep_their_culprits_until_the_room_is_used_up():
    engine, dropped = counting_engine(JOBSET)
    for second in range(600):
        run = jobset(name=f"run-{second}", jobs=[objects.replicated(gpus=1)])
        pod = worker(0, crashed(), of=run, uid=f"pod-{second}")
        pod |= objects.template(gpus=1, nodeName="node-1")
        for change in (Change.SEEN, Change.DELETED):
            for item in (run, pod):
                see(engine, item, second, change)
        if second % 50 == 49:
            engine.release_removed(at(second + 1))
    kept = [write.record.row for write in engine.buffer.batch(1000)]
    assert [row.name for row in kept] == [f"run-{n}" for n in range(600 - len(kept), 600)]
    assert len(kept) > 50 and all(row.failures and row.deleted_at for row in kept)
    assert len(dropped) >= 600 - len(kept)
    assert engine.accounts.by_uid.keys() == {row.uid for row in kept}
    kept.clear()
    assert freed_by(vars(engine).clear) < 1.15 * BOUND


def test_the_oldest_unwritten_states_of_gpus_go_and_the_time_held_stays(monkeypatch):
    monkeypatch.setattr(accounts, "MOST_UNWRITTEN_PERIODS", 50)
    engine, dropped = counting_engine(NOTEBOOK)
    see(engine, notebook(gpus=1), 0)
    for second in range(300):
        state = objects.running(second) if second % 2 else exited(1, second)
        pod = objects.pod(objects.pod_status(state, ready=bool(second % 2)))
        see(engine, pod | objects.template(gpus=1, nodeName="node-1"), second)
    [account] = engine.accounts.by_uid.values()
    before = account.periods
    engine.accounts.release(at(0), lambda _: True, all_written=False)
    assert len(before) - sum(dropped) == len(account.periods) < 100 < len(before)
    assert account.periods[-51:] == before[-51:]
    assert accounts.gpu_seconds(account, {}, at(300))["held"] == 300
