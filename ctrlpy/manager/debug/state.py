"""What a running operator knows of itself, as plain data. No value of any object is in it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from ctrlpy.cache.cache import Cache
from ctrlpy.cache.watch import Watch
from ctrlpy.controller.controller import Controller
from ctrlpy.manager.replica import Replica
from ctrlpy.manager.report import held_by
from ctrlpy.model import Request
from ctrlpy.telemetry.tracebacks import describe_failure

if TYPE_CHECKING:
    from ctrlpy.fleet.fleet import Fleet

_MOST_LISTED = 50
_MOST_RECENT = 10


@dataclass(frozen=True)
class Inspector:
    """Answers `ctrlpy status` and `ctrlpy explain` from the running controllers."""

    server: str
    controllers: Callable[[], Sequence[Controller]]
    cache: Cache
    replica: Replica
    fleet: "Fleet | None" = None

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = {
            "replica": self._replica(),
            "controllers": [_controller(each) | _place(each) for each in self.controllers()],
            "watches": [_watch(watch) for watch in self.cache.watches],
        }
        if self.fleet:
            status["members"] = []
            for name, seat in sorted(self.fleet.roster.seats.items()):
                state, session = seat.state, seat.session
                server = session.connection.config.server if session else ""
                member = {"name": name, "server": server, "state": state.name}
                status["members"].append(member | {"error": state.problem or None})
                for watch in session.cluster.cache.watches if session else ():
                    status["watches"].append(_watch(watch) | {"cluster": name})
        return status

    def explain(
        self, kind: str, name: str, namespace: str | None, cluster: str = ""
    ) -> dict[str, Any]:
        """`kind` is a kind, a plural or a short name. With no `namespace`, all are searched, and
        with no `cluster`, all members that know the object.
        """
        objects = [
            self._object(controller, key)
            for controller in self.controllers()
            if kind.lower() in _names(controller) and cluster in ("", controller.cluster_name)
            for key in _keys(controller, name, namespace)
            if controller.cluster_name == cluster or _knows(controller, key)
        ]
        found = self._writers(kind, name, namespace, cluster)
        writers = list(itertools.islice(found, _MOST_LISTED))
        reconciled = sorted({_kind(controller) for controller in self.controllers()})
        answer = {"objects": objects, "written_by": writers, "reconciled_kinds": reconciled}
        if not cluster:
            return answer
        is_member = self.fleet is not None and cluster in self.fleet.roster.seats
        return answer | {"cluster": cluster, "is_member": is_member}

    def _object(self, controller: Controller, key: Request) -> dict[str, Any]:
        facts = _object(controller, key) | _place(controller)
        seat = self.fleet.roster.seats.get(controller.cluster_name) if self.fleet else None
        if seat and (problem := seat.state.problem):
            facts["now"] += f" ({problem})"
        return facts

    def _replica(self) -> dict[str, str]:
        facts, namespaces = (
            {"server": self.server, "role": self.replica.role},
            self.cache.namespaces,
        )
        if shards := self.replica.shards:
            held = ", ".join(map(str, sorted(shards.share.held))) or "none"
            facts["shards"] = f"{held} (of {shards.share.count})"
        if namespaces.selector:
            count = len(namespaces.current)
            facts["namespaces"] = f"those labelled {namespaces.selector}, {count} at present"
        if fleet := self.fleet:
            known = str(len(fleet.roster.seats)) if fleet.roster.known else "not known yet"
            facts["members"] = "; ".join(filter(None, [known, fleet.error]))
        return facts

    def _writers(
        self, kind: str, name: str, namespace: str | None, cluster: str
    ) -> Iterator[dict[str, Any]]:
        """The passes of other objects that wrote this one."""
        for controller in self.controllers():
            for key, passes in controller.history.recent():
                for record in passes:
                    writes = [
                        write
                        for write in record.writes
                        if kind.lower() in (write.kind.lower(), f"{write.kind.lower()}s")
                        and write.object.rpartition("/")[2] == name
                        and namespace in (None, write.object.rpartition("/")[0])
                        and cluster in ("", write.cluster or controller.cluster_name)
                        and (write.kind, write.object, write.cluster)
                        != (_kind(controller), str(key), "")
                    ]
                    if writes:
                        about = {"controller": controller.name, "kind": _kind(controller)}
                        about |= _place(controller)
                        only = msgspec.structs.replace(record, writes=tuple(writes), more_writes=0)
                        yield about | {"object": str(key), "pass": msgspec.to_builtins(only)}


def _kind(controller: Controller) -> str:
    return controller.watch.scope.versions[0].kind


def _place(controller: Controller) -> dict[str, str]:
    return {"cluster": controller.cluster_name} if controller.cluster_name else {}


def _knows(controller: Controller, key: Request) -> bool:
    return bool(controller.watch.entry(key) or controller.history.of(key))


def _names(controller: Controller) -> set[str]:
    definition = next(iter(controller.declaration.reconciled.kinds.values())).definition
    return {definition.gvk.kind.lower(), definition.plural, *definition.short_names}


def _keys(controller: Controller, name: str, namespace: str | None) -> list[Request]:
    resource = controller.watch.resource
    if resource and not resource.namespaced:
        return [Request(name)]
    if namespace is not None:
        return [Request(name, namespace)]
    known = itertools.chain(
        (entry.key for entry in controller.watch.entries()),
        (key for key, _ in controller.history.recent()),
    )
    return sorted({key for key in known if key.name == name})[:_MOST_LISTED] or [Request(name)]


def _controller(controller: Controller) -> dict[str, Any]:
    failing, loops = controller.retries.failing, controller.hot_loops.diagnoses()
    recent = itertools.islice(controller.history.recent(), _MOST_RECENT)
    return {
        "name": controller.name,
        "kind": _kind(controller),
        "state": _hindrance(controller) or "running",
        "objects": sum(len(each.store.visible) for each in controller.watch.informers.values()),
        "workers": controller.concurrency,
        "running": len(controller.running),
        "queued": len(controller.queue),
        "failing_count": len(failing),
        "failing": [
            {"object": str(key), "error": failure.message, "retry_in": controller.queue.due_in(key)}
            for key, failure in itertools.islice(failing.items(), _MOST_LISTED)
        ],
        "hot_loops": [{"object": str(key), "cause": str(found)} for key, found in loops.items()],
        "recent": [
            {"object": str(key), "outcome": passes[0].outcome, "at": passes[0].at}
            for key, passes in recent
        ],
    }


def _hindrance(controller: Controller) -> str | None:
    if absent := controller.absent_kinds:
        return f"waiting for {', '.join(absent)} to be installed"
    for _, watch in controller.feed.watches:
        if watch.error:
            return f"its watch on {watch.scope.versions[0].kind} is failing"
        if not (watch.current or watch.absent):
            return f"waiting for the list of {watch.scope.versions[0].kind}"
    return None if controller.started else "standing by for the leader"


def _watch(watch: Watch) -> dict[str, Any]:
    scope, stores = watch.scope, [informer.store for informer in watch.informers.values()]
    state = "absent" if watch.absent else "synced" if watch.current else "listing"
    return {
        "kind": str(watch.resource.gvk if watch.resource else scope),
        "scope": _scope(watch),
        "state": "failing" if watch.error else state,
        "error": describe_failure(watch.error) if watch.error else None,
        "objects": sum(len(store.observed) for store in stores),
        "bytes": sum(store.size_in_bytes for store in stores),
    }


def _scope(watch: Watch) -> str:
    scope, namespaces = watch.scope, sorted(filter(None, watch.informers))
    parts = [
        f"namespaces {', '.join(namespaces)}" if namespaces else "",
        f"labels {scope.labels}" if scope.labels else "",
        f"fields {scope.fields}" if scope.fields else "",
        "metadata only" if scope.metadata_only else "",
    ]
    return "; ".join(filter(None, parts)) or "all"


def _object(controller: Controller, key: Request) -> dict[str, Any]:
    history = controller.history
    loop, ignored = controller.hot_loops.diagnoses().get(key), history.last_ignored(key)
    return {
        "controller": controller.name,
        "kind": _kind(controller),
        "object": str(key),
        "now": _now(controller, key),
        "hot_loop": str(loop) if loop else None,
        "last_ignored": {"change": ignored[0], "at": ignored[1]} if ignored else None,
        "passes": msgspec.to_builtins(list(history.of(key))),
    }


def _now(controller: Controller, key: Request) -> str:
    """Why a pass is running, is coming, or is not."""
    if key in controller.running:
        return "a pass is running"
    if hindrance := _hindrance(controller):
        return f"the controller is not at work: {hindrance}"
    if (shards := controller.intake.shards) and not shards.shard_for(key):
        return f"it is in shard {shards.number_of(key)}, which is not this replica's"
    if (due := controller.queue.due_in(key)) is not None:
        return f"the next pass is due in {due:.1f} s" if due else "queued for a free worker"
    entry = controller.watch.entry(key)
    if entry is None:
        return f"it does not exist, or is outside the watch ({_scope(controller.watch)})"
    trigger = controller.declaration.reconciled
    obj = entry.try_decode(trigger.kinds[entry.gvk])
    if obj and trigger.where and not trigger.where(obj):
        return "the controller's `where` filter leaves it out"
    return f"it is being deleted{held_by(entry)}" if entry.deleting else "waiting for a change"
