"""The store against a model of a server, with responses, events and lists in any order."""

import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from ctrlpy import GroupVersionKind, Request
from ctrlpy.cache.entry import read_entry
from ctrlpy.cache.index import by_owner
from ctrlpy.cache.store import Store

GVK = GroupVersionKind("", "v1", "Thing")
KEYS = [Request("a"), Request("b")]


def entry(key, uid, version):
    metadata = {
        "name": key.name,
        "uid": uid,
        "resourceVersion": str(version),
        "ownerReferences": [{"uid": str(version % 2)}],
    }
    return read_entry(GVK, json.dumps({"metadata": metadata}).encode())


class Interleavings(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.store = Store()
        self.store.index(by_owner)
        self.history = []  # the event of version n is at n - 1: (entry, deleted)
        self.delivered = 0
        self.responses = []
        self.acknowledged = dict.fromkeys(KEYS, 0)
        self.listing = None

    def state(self, key, version):
        for event, deleted in reversed(self.history[:version]):
            if event.key == key:
                return None if deleted else event
        return None

    @rule(
        key=st.sampled_from(KEYS),
        ours=st.booleans(),
        how=st.sampled_from(["write", "write", "no-op", "status", "old version", "unknown"]),
    )
    def write(self, key, ours, how):
        store, version = self.store, len(self.history) + 1
        current = self.state(key, version)
        if current and how == "no-op":
            version, respond = version - 1, lambda: store.written(current)
        elif current and how in ("status", "old version"):
            self.history.append((entry(key, current.uid, version), True))
            known = None if how == "status" else current.version
            respond = lambda: store.removed(key, current.uid, known)  # noqa: E731
        else:
            new = entry(key, current.uid if current else f"uid{version}", version)
            self.history.append((new, False))
            respond = lambda: store.doubt(key, version) if how == "unknown" else store.written(new)  # noqa: E731
        if ours:
            self.responses.append((key, version, respond))

    @precondition(lambda self: self.responses)
    @rule(data=st.data())
    def respond(self, data):
        index = data.draw(st.integers(0, len(self.responses) - 1))
        key, version, respond = self.responses.pop(index)
        respond()
        self.acknowledged[key] = max(self.acknowledged[key], version)

    @precondition(lambda self: self.delivered < len(self.history) and not self.listing)
    @rule()
    def deliver_event(self):
        event, deleted = self.history[self.delivered]
        self.store.observe(event, deleted=deleted)
        self.delivered += 1

    @rule()
    def bookmark(self):
        self.store.advance(self.delivered)

    @rule()
    def begin_or_finish_a_list(self):
        if not self.listing:
            self.listing = (self.store.now(), len(self.history))
            return
        (began, self.delivered), self.listing = self.listing, None
        listed = {key: found for key in KEYS if (found := self.state(key, self.delivered))}
        list(self.store.replace(listed, self.delivered, began=began))

    @precondition(lambda self: self.store.doubts)
    @rule()
    def clear_doubts(self):
        began, keys = self.store.now(), list(self.store.doubts)
        for key in keys:
            if current := self.state(key, len(self.history)):
                self.store.written(current)
            else:
                self.store.absent(key, len(self.history))
        self.store.clear_doubts(keys, began=began)

    @invariant()
    def no_read_is_older_than_a_write_or_an_event(self):
        for key in set(KEYS) - self.store.doubts.keys():
            oldest = max(self.acknowledged[key], self.delivered)
            allowed = [self.state(key, v) for v in range(oldest, len(self.history) + 1)]
            assert self.store.visible.get(key) in allowed

    @invariant()
    def the_index_agrees_with_a_scan(self):
        for uid in "01":
            scanned = {e for e in self.store.visible.values() if e.owners[0].uid == uid}
            assert set(self.store.lookup(by_owner, uid)) == scanned

    def teardown(self):
        if self.listing:
            self.begin_or_finish_a_list()
        for _, _, respond in self.responses:
            respond()
        while self.delivered < len(self.history):
            self.deliver_event()
        self.clear_doubts()
        self.bookmark()
        final = {key: found for key in KEYS if (found := self.state(key, self.delivered))}
        assert self.store.visible == final
        assert not self.store._leads
        assert self.store.size_in_bytes == sum(len(e.raw) for e in final.values())


Interleavings.TestCase.settings = settings(max_examples=300, stateful_step_count=40)
TestInterleavings = Interleavings.TestCase


def test_a_list_from_a_restored_server_wipes_out_our_later_writes():
    store, key = Store(), KEYS[0]
    store.observe(entry(key, "u", 10), deleted=False)
    store.written(entry(key, "u", 20))
    store.written(entry(KEYS[1], "v", 21))
    restored = entry(key, "u", 5)
    list(store.replace({key: restored}, 7, began=store.now()))
    assert store.visible == {key: restored}
