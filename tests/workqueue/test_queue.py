import asyncio
import contextvars
import gc
import selectors
import tracemalloc
import weakref

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from prometheus_client import REGISTRY

from ctrlpy.workqueue import QueueClosed, WorkQueue


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of waiting for it."""

    def __init__(self):
        self.now = 0.0
        loop = self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "every task waits, and no timer is set"
                loop.now += timeout
                return []

        super().__init__(Selector())

    def time(self):
        return self.now


@pytest.fixture
def run():
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        yield runner.run


def virtual(test):
    def on_virtual_clock(run):
        run(test())

    return on_virtual_clock


def now():
    return asyncio.get_running_loop().time()


async def take(queue):
    item = await queue.get()
    queue.done(item.key)
    return item


async def drain(queue):
    return [(await take(queue)).key for _ in range(len(queue))]


@virtual
async def test_a_key_waits_once_with_a_bounded_record_of_distinct_reasons():
    queue = WorkQueue()
    for reason in ["created", "", "created", *map(str, range(100))]:
        queue.add("a", reason=reason)
    assert len(queue) == 1
    await asyncio.sleep(3)
    item = await take(queue)
    assert (item.key, item.reasons, item.waited) == ("a", ("created", *"0123456"), 3)
    assert queue.idle


@virtual
async def test_a_key_added_while_a_worker_has_it_waits_for_done():
    queue = WorkQueue()
    queue.add("a")
    await queue.get()
    queue.add("a", reason="again")
    second = asyncio.create_task(queue.get())
    await asyncio.sleep(60)
    assert not second.done()
    queue.done("a")
    assert (await second).reasons == ("again",)


@virtual
async def test_the_earliest_timer_wins():
    queue = WorkQueue()
    for after in (10, 2, 5):
        queue.add("a", after=after, reason=str(after))
    assert (len(queue), queue.idle, queue.due_in("a")) == (0, True, 2)
    assert (await take(queue)).reasons == ("2",)
    assert now() == 2
    await asyncio.sleep(60)
    assert queue.due_in("a") is None


@virtual
async def test_backoff_doubles_with_jitter_up_to_the_limit_and_is_per_key():
    queue = WorkQueue(base_delay=1, max_delay=8)
    for full in (1, 2, 4, 8, 8):
        start, delay = now(), queue.retry("a")
        assert 0.75 * full <= delay <= full
        await take(queue)
        assert now() - start == pytest.approx(delay)
    assert queue.retry("a", max_delay=2) <= 2
    assert len({queue.retry(key) for key in range(20)}) > 10
    assert 6 <= [queue.retry("a") for _ in range(2000)][-1] <= 8
    queue.forget("a")
    assert queue.retry("a") <= 1


@virtual
async def test_a_change_to_a_key_in_backoff_runs_at_once_and_keeps_the_failure_count():
    queue = WorkQueue(base_delay=100)
    queue.retry("a")
    queue.add("a")
    await take(queue)
    assert (now(), queue.failures("a"), queue.due_in("a")) == (0, 1, None)


@virtual
async def test_fresh_keys_go_first_and_a_change_makes_a_waiting_key_fresh():
    queue = WorkQueue()
    for key in "abc":
        queue.add(key, fresh=False)
    queue.add("d")
    queue.add("c")
    queue.add("d", fresh=False)
    assert await drain(queue) == list("dcab")


@virtual
async def test_retries_of_the_initial_list_do_not_hold_up_changes():
    queue = WorkQueue()
    queue.add("listed", fresh=False)
    await queue.get()
    delay = queue.retry("listed")
    queue.done("listed")
    await asyncio.sleep(2 * delay)
    queue.add("changed")
    assert await drain(queue) == ["changed", "listed"]


@virtual
async def test_a_change_does_not_wait_behind_an_aged_initial_list():
    queue = WorkQueue()
    for key in range(500):
        queue.add(key, fresh=False)
    await asyncio.sleep(600)
    queue.add("changed")
    assert (await take(queue)).key == "changed"


@pytest.mark.parametrize(("pass_seconds", "turns"), [(0, 4500), (0.1, 1020)])
def test_hot_keys_do_not_starve_the_initial_list(run, pass_seconds, turns):
    async def work():
        queue, seen = WorkQueue(), []
        for key in range(500):
            queue.add(key, fresh=False)
        for _ in range(turns):
            for hot in "abc":
                queue.add(hot)
            seen.append((await take(queue)).key)
            await asyncio.sleep(pass_seconds)
        return seen

    seen = run(work())
    assert set(seen) == {*range(500), *"abc"}
    assert min(seen.count(hot) for hot in "abc") >= turns // 6


@virtual
async def test_groups_take_turns():
    queue = WorkQueue(group=lambda key: key[0])
    for key in ["a1", "a2", "a3", "a4", "b1", "b2", "c1"]:
        queue.add(key)
    assert await drain(queue) == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]


@virtual
async def test_get_yields_even_when_a_key_is_ready():
    queue, ran = WorkQueue(), []
    queue.add("a")
    asyncio.get_running_loop().call_soon(ran.append, True)
    await queue.get()
    assert ran


@virtual
async def test_a_getter_cancelled_after_its_wake_up_passes_the_key_on():
    queue = WorkQueue()
    first, second = asyncio.create_task(queue.get()), asyncio.create_task(queue.get())
    await asyncio.sleep(1)
    queue.add("a")
    first.cancel()
    assert (await second).key == "a"


@virtual
async def test_close_ends_every_get_even_if_keys_remain():
    queue = WorkQueue()
    getters = [asyncio.create_task(queue.get()) for _ in range(3)]
    await asyncio.sleep(1)
    queue.add("a")
    queue.close()
    queue.add("b")
    for getter in [*getters, queue.get()]:
        with pytest.raises(QueueClosed):
            await getter


def test_keys_and_timers_can_be_added_before_a_loop_runs():
    queue = WorkQueue()
    queue.add("later", after=0.01)
    queue.add("now")

    async def both():
        async with asyncio.timeout(60):
            return [(await take(queue)).key for _ in range(2)]

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        assert runner.run(both()) == ["now", "later"]


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="base_delay <= max_delay"):
        WorkQueue(base_delay=0)
    with pytest.raises(ValueError, match="NaN"):
        WorkQueue().add("a", after=float("nan"))
    with pytest.raises(ValueError, match="'a' is not with a worker"):
        WorkQueue().done("a")


@virtual
async def test_no_memory_stays_for_finished_keys_superseded_timers_or_cancelled_getters():
    queue = WorkQueue(group=lambda key: key % 500)
    queue.add(-1, after=1e6)
    tracemalloc.start()
    try:
        for key in range(2000):
            queue.add(-1, after=1e6 - key)
            queue.retry(key)
            queue.add(key, fresh=bool(key % 2))
        for _ in range(2000):
            queue.forget((await take(queue)).key)
        for _ in range(500):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(queue.get(), 1)
        gc.collect()
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    ours = snapshot.filter_traces([tracemalloc.Filter(True, "*/ctrlpy/workqueue/*.py")])
    assert sum(trace.size for trace in ours.traces) < 10_000


@virtual
async def test_a_timer_does_not_keep_its_callers_context_alive():
    queue, variable, context = WorkQueue(), contextvars.ContextVar("pass"), contextvars.Context()
    state = {"large"}
    reference = weakref.ref(state)
    context.run(variable.set, state)
    context.run(queue.add, "a", after=60)
    del state, context
    assert reference() is None


@virtual
async def test_metrics_describe_the_newest_queue_of_a_name_and_keep_none_alive():
    def sample(name):
        labels = {"name": "metered", "controller": "metered"}
        return REGISTRY.get_sample_value(f"workqueue_{name}", labels)

    older = WorkQueue(name="metered")
    queue = WorkQueue(name="metered")
    older.close()
    for key in "abcc":
        queue.add(key)
    for _ in range(2):
        await asyncio.sleep(2)
        await queue.get()
    await asyncio.sleep(1)
    assert (sample("depth"), sample("adds_total")) == (1, 3)
    assert sample("unfinished_work_seconds") == 4
    assert sample("longest_running_processor_seconds") == 3
    queue.retry("a")
    queue.done("a")
    assert (sample("queue_duration_seconds_sum"), sample("work_duration_seconds_sum")) == (6, 3)
    assert sample("retries_total") == 1
    queue.close()
    references = [weakref.ref(older), weakref.ref(queue)]
    del older, queue
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert sample("depth") == sample("unfinished_work_seconds") == 0


KEYS = st.integers(0, 4)


class Workers(RuleBasedStateMachine):
    """Compares the queue with a model of which keys are owed a pass."""

    def __init__(self):
        super().__init__()
        self.loop = VirtualLoop()
        self.queue = WorkQueue(group=lambda key: key % 2, base_delay=1)
        self.owed, self.held, self.timers, self.getters = set(), set(), {}, []

    def call(self, function, *args, **options):
        async def in_loop():
            return function(*args, **options)

        return self.loop.run_until_complete(in_loop())

    def expect(self, key, after):
        if after:
            self.timers[key] = min(self.loop.now + after, self.timers.get(key, float("inf")))
        else:
            self.owed.add(key)

    async def worker(self):
        key = (await self.queue.get()).key
        self.ring()
        assert key in self.owed
        assert key not in self.held
        self.owed.remove(key)
        self.held.add(key)
        self.timers.pop(key, None)

    def ring(self):
        for key in [key for key, at in self.timers.items() if at <= self.loop.now + 1e-9]:
            del self.timers[key]
            self.owed.add(key)

    @rule(key=KEYS, after=st.sampled_from([0, 0, 1, 3]), fresh=st.booleans(), cancel=st.booleans())
    def add(self, key, after, fresh, cancel):
        def add_and_maybe_cancel_the_woken_getter():
            self.expect(key, after)
            self.queue.add(key, after=after, fresh=fresh)
            if cancel and self.getters:
                self.getters.pop(0).cancel()

        self.call(add_and_maybe_cancel_the_woken_getter)

    @rule(key=KEYS)
    def retry(self, key):
        self.expect(key, self.call(self.queue.retry, key))

    @rule()
    def get(self):
        self.getters.append(self.loop.create_task(self.worker()))

    @precondition(lambda self: self.held)
    @rule(data=st.data())
    def done(self, data):
        key = data.draw(st.sampled_from(sorted(self.held)))
        self.held.remove(key)
        self.call(self.queue.done, key)

    @rule(seconds=st.sampled_from([0.5, 2]))
    def wait(self, seconds):
        self.loop.run_until_complete(asyncio.sleep(seconds))

    @invariant()
    def no_key_is_lost_or_left_waiting_beside_a_free_worker(self):
        for _ in range(2):
            self.loop.run_until_complete(asyncio.sleep(0))
        self.ring()
        for getter in [getter for getter in self.getters if getter.done()]:
            self.getters.remove(getter)
            getter.result()
        assert len(self.queue) == len(self.owed)
        assert self.queue.idle == (not self.owed and not self.held)
        assert not (self.getters and self.owed - self.held)

    def teardown(self):
        for getter in self.getters:
            getter.cancel()
        self.loop.run_until_complete(asyncio.sleep(0))
        self.loop.close()


TestWorkers = Workers.TestCase
TestWorkers.settings = settings(max_examples=60, stateful_step_count=40)
