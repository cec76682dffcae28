"""Places that hold the same random value in every correct run, whatever that value is."""

import base64
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ctrlpy.check.differences import Difference
from ctrlpy.check.messages import Key
from ctrlpy.check.states import TIME
from ctrlpy.model.changes import Path

Place = tuple[Key, Path]
Values = Mapping[Place, Sequence[str]]
"""The random values of one run. A place in a list, or in generated objects, has several."""

PEM = re.compile(r"-----BEGIN [A-Z ]+-----[^-]+-----END [A-Z ]+-----")
_PIECE = re.compile(rf"{PEM.pattern}|[\w+/.-]{{8,}}")
_EXPIRY = re.compile(r"(?<![\w.])[2-9]\d{9}(?:\d{3}){0,3}(?!\w)")
"""A Unix time that lies years ahead. As a fixed value it could be a size, so `TIME` omits it."""
_SHORTEST = 4
DIGITS_OF_A_HASH = 8


class _Link(NamedTuple):
    """Each value of `source` shows in some value of `copy`, or the other way round."""

    source: Place
    copy: Place
    every_source: bool


class Links:
    """A value counts as copied if it is inside the other, also as base64 or as a hash."""

    def __init__(self, runs: Sequence[Values]) -> None:
        places = [place for place in runs[0] if all(run.get(place) for run in runs)]
        pieces = [
            {p: {x for value in run[p] for x in _pieces(value)} for p in places} for run in runs
        ]
        self._fixed = {place: set.intersection(*(run[place] for run in pieces)) for place in places}
        traces = [{place: self._traces(place, run[place]) for place in places} for run in runs]
        texts = {place: "\n".join(runs[0][place]) for place in places}
        self._links = [
            link
            for source in places
            for copy in places
            if source != copy
            and any(trace in texts[copy] for each in traces[0][source] for trace in each)
            for link in (_Link(source, copy, True), _Link(source, copy, False))
            if all(_holds(link, t[source], run[copy]) for t, run in zip(traces, runs, strict=True))
        ]

    def broken(self, run: Values) -> Iterator[Difference]:
        told = set()
        for link in self._links:
            pair = frozenset((link.source, link.copy))
            if pair in told or not (run.get(link.source) and run.get(link.copy)):
                continue
            if not _holds(link, self._traces(link.source, run[link.source]), run[link.copy]):
                told.add(pair)
                yield Difference(*link.copy, "no longer agrees with", other=link.source)

    def _traces(self, place: Place, values: Sequence[str]) -> list[set[str]]:
        """For each value, the texts by which a copy of it is known."""
        return [
            (_pieces(value) - self._fixed[place]) | _encodings(value) if _pieces(value) else set()
            for value in values
        ]


def _holds(link: _Link, traces: Sequence[set[str]], copies: Sequence[str]) -> bool:
    found = [[any(trace in copy for trace in each) for copy in copies] for each in traces]
    return all(map(any, found if link.every_source else zip(*found, strict=True)))


def _pieces(value: str) -> set[str]:
    """Times are left out, since two that are taken apart often agree by chance."""
    value = _EXPIRY.sub(" ", TIME.sub(" ", value)).strip()
    return {value, *_PIECE.findall(value)} if len(value) >= _SHORTEST else set()


def _encodings(value: str) -> set[str]:
    data = value.encode(errors="surrogateescape")
    return {base64.b64encode(data).decode(), *short_hashes(data)}


def short_hashes(data: bytes) -> set[str]:
    """How its usual hashes begin, since a label or a name holds only the beginning."""
    hashes = (hashlib.new(name, data, usedforsecurity=False) for name in ("sha256", "sha1", "md5"))
    return {each.hexdigest()[:DIGITS_OF_A_HASH] for each in hashes}
