"""The debug endpoint's data in words and tables, the same for the page and the terminal."""

import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Data = Mapping[str, Any]


class Link(NamedTuple):
    """A cell that names an object which has a history."""

    kind: str
    object: str
    cluster: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.object}{self.cluster and f' in {self.cluster}'}"


class Section(NamedTuple):
    """One titled part of a report."""

    title: str
    notes: Sequence[str] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str | Link | list[str]]] = ()
    """A list in a cell is several lines."""
    alarming: bool = False


def status_sections(status: Data) -> list[Section]:
    controllers = status["controllers"]
    counts = ("objects", "workers", "running", "queued", "failing_count")

    def each(listing: str) -> list[tuple[str, Link, Data]]:
        return [
            (c["name"], Link(c["kind"], o["object"], c.get("cluster", "")), o)
            for c in controllers
            for o in c[listing]
        ]

    recent = sorted(each("recent"), key=lambda row: -row[2]["at"])[:10]
    members = sorted(status.get("members", ()), key=lambda member: not member["error"])
    sections = [
        Section(
            "Members",
            header=("Name", "Server", "State"),
            rows=[(m["name"], m["server"], _health(m)) for m in members],
            alarming=any(m["error"] for m in members),
        ),
        Section(
            "Failing",
            header=("Controller", "Object", "Retry", "Error"),
            rows=[
                (name, link, _next(o["retry_in"]), o["error"]) for name, link, o in each("failing")
            ],
            alarming=True,
        ),
        Section(
            "Hot loops",
            header=("Controller", "Object", "Cause"),
            rows=[(name, link, o["cause"]) for name, link, o in each("hot_loops")],
            alarming=True,
        ),
        Section(
            "Controllers",
            header=("Name", "Kind", "Objects", "Workers", "Running", "Queued", "Failing", "State"),
            rows=[
                (c["name"] + _in(c), c["kind"], *(str(c[n]) for n in counts), c["state"])
                for c in controllers
            ],
        ),
        Section(
            "Watches",
            header=("Kind", "Scope", "Objects", "Size", "State"),
            rows=[
                (w["kind"] + _in(w), w["scope"], str(w["objects"]), _size(w["bytes"]), _health(w))
                for w in status["watches"]
            ],
        ),
        Section(
            "Latest passes",
            header=("Controller", "Object", "When", "Outcome"),
            rows=[(name, link, _ago(o["at"]), o["outcome"]) for name, link, o in recent],
        ),
    ]
    facts = [f"{name.capitalize()}: {value}" for name, value in status["replica"].items()]
    return [Section("This replica", facts), *(section for section in sections if section.rows)]


def explain_sections(answer: Data) -> list[Section]:
    header = ("When", "Pass", "Triggers", "Queued", "Ran", "Outcome", "Writes")
    sections = [
        Section(
            f"{each['kind']} {each['object']}{_in(each)}, in the controller {each['controller']}",
            _notes(each),
            header,
            [_passes(list(alike)) for _, alike in itertools.groupby(each["passes"], key=_gist)],
            alarming=bool(each["hot_loop"] or (each["passes"] and each["passes"][0]["error"])),
        )
        for each in answer["objects"]
    ]
    if writers := answer["written_by"]:
        rows = [
            (
                _ago(w["pass"]["at"]),
                w["controller"],
                Link(w["kind"], w["object"], w.get("cluster", "")),
                _writes(w["pass"]),
            )
            for w in writers
        ]
        sections.append(
            Section("Written by", (), ("When", "Controller", "Pass of", "Writes"), rows)
        )
    kinds = ", ".join(answer["reconciled_kinds"])
    note = f"This operator reconciles {kinds}, and no recent pass wrote an object of that name."
    if cluster := answer.get("cluster"):
        note = (
            f"No pass in {cluster} was for an object of that name, and no recent pass wrote one "
            "there. For an object at home, leave the cluster out."
            if answer["is_member"]
            else f"This operator has no member {cluster}."
        )
    return sections or [Section("Nothing is known of it", [note])]


def _in(facts: Data) -> str:
    return f" in {facts['cluster']}" if facts.get("cluster") else ""


def _notes(each: Data) -> list[str]:
    notes = [f"Now: {each['now']}."]
    if each["hot_loop"]:
        notes.append(f"Slowed down by a hot loop: {each['hot_loop']}.")
    if ignored := each["last_ignored"]:
        notes.append(f"A predicate ignored a change {_ago(ignored['at'])}: {ignored['change']}.")
    return notes if each["passes"] else [*notes, "No pass is on record."]


def _gist(record: Data) -> list[Any]:
    return [record[field] for field in ("triggers", "outcome", "error", "writes")]


def _passes(alike: Sequence[Data]) -> tuple[str | list[str], ...]:
    """One row for passes in a row that did the same. It has the latest one's id and times."""
    record = alike[0]
    earlier = [f"and {len(alike) - 1} alike since", _ago(alike[-1]["at"])] if alike[1:] else []
    outcome = [record["outcome"], *filter(None, [record["error"]])]
    if record["next_in_seconds"] is not None:
        outcome.append(f"next {_next(record['next_in_seconds'])}")
    times = _duration(record["queued_seconds"]), _duration(record["running_seconds"])
    return (
        [_ago(record["at"]), *earlier],
        record["id"],
        list(record["triggers"]),
        *times,
        outcome,
        _writes(record),
    )


def _writes(record: Data) -> list[str]:
    lines = []
    for write in record["writes"]:
        part = f"{write['subresource']} of " if write["subresource"] else ""
        outcome = f": {write['outcome']}" if write["outcome"] else ""
        lines.append(
            f"{write['verb']} {part}{write['kind']} {write['object']}{_in(write)}{outcome}"
        )
        more = [f"and {write['more_paths']} more"] if write["more_paths"] else []
        lines += [f"· {path}" for path in (*_grouped(write["paths"]), *more)]
    return (
        [*lines, f"and {record['more_writes']} more"]
        if record["more_writes"]
        else lines or ["none"]
    )


def _grouped(paths: Sequence[str]) -> list[str]:
    """Three or more fields of one parent share a line."""

    def parent(path: str) -> str:
        return "" if path.endswith("]") else path.rpartition(".")[0]

    lines: list[str] = []
    for name, group in itertools.groupby(paths, key=parent):
        siblings = list(group)
        fields = ", ".join(path.rpartition(".")[2] for path in siblings)
        lines += [f"{name}: {fields}"] if name and len(siblings) > 2 else siblings
    return lines


def _health(watch: Data) -> str:
    return f"{watch['state']}: {watch['error']}" if watch["error"] else str(watch["state"])


def _next(seconds: float | None) -> str:
    if seconds is None:
        return "on a change"
    return f"in {_duration(seconds)}" if seconds else "at once"


def _ago(moment: float) -> str:
    return f"{_duration(max(time.time() - moment, 0))} ago"


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"
