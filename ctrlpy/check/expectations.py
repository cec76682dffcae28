"""What undisturbed runs agree on at one stage, and how another run's state departs from that.

No object of one run is paired with one of another. A state is taken apart into places, such as
`spec.image` of `Pod worker-*`, and the values at each place are compared as a multiset.
"""

import functools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ctrlpy.check.differences import Difference, changed, failing, field_name
from ctrlpy.check.links import PEM, Links, Place
from ctrlpy.check.messages import Key
from ctrlpy.check.names import Names
from ctrlpy.check.states import TIME, State, parts_of
from ctrlpy.model.changes import Path, Step

_ANY = "*"
_A_TIME = "(a time)"
_WORD = re.compile(r"""[^\s,;:@&?"']+""")
_IS_TEXT = re.compile(r"\s|://|\":")
_NUMBER = re.compile(r"(\d+)")
_COUNTS_WRITES = re.compile("generation|revision", re.IGNORECASE)

Places = dict[Place, Counter[object]]


class Expectation:
    """Learns from the states of two or more runs. `given` is the text of the steps."""

    def __init__(self, states: Sequence[State], names: Names, given: str = "") -> None:
        self._names, self._given, self._first = names, given, states[0]
        self._steps = set.intersection(*(set(_all_steps(list(s.objects.values()))) for s in states))
        self._loose: set[Place] = set()
        """Maps and lists whose keys differ between runs."""
        self._runs = [self._places(state, learning=True) for state in states]
        self._counts = [Counter(map(names.general, state.objects)) for state in states]
        self._failures = functools.reduce(operator.or_, map(self._failure_counts, states))
        self._fixed: Places = {
            place: functools.reduce(
                operator.and_, (run.get(place, Counter()) for run in self._runs)
            )
            for place in dict.fromkeys(place for run in self._runs for place in run)
        }
        random = [self._random_values(run) for run in self._runs]
        self._varying = {place for run in random for place in run}
        self._links = Links(random)
        first, *others = map(_pools, self._runs)
        self._pools = {at: pool for at, pool in first.items() if all(o[at] == pool for o in others)}

    def differences(self, state: State) -> list[Difference]:
        found, counts = [], Counter(map(self._names.general, state.objects))
        comparable = set()
        for subject in sorted({*counts, *(key for each in self._counts for key in each)}):
            expected = {each[subject] for each in self._counts}
            if expected == {counts[subject]}:
                comparable.add(subject)
            elif len(expected) == 1:
                found.append(_miscount(subject, expected.pop(), counts[subject]))
        places = self._places(state)
        pools = _pools(places)
        for place in {**self._fixed, **places}:
            if place[0] in comparable:
                values, pool = places.get(place, Counter()), pools[place[0].kind, place[1]]
                found += self._compare(place, values, pool, state)
        random = self._random_values(places)
        found += self._links.broken({p: v for p, v in random.items() if p[0] in comparable})
        new = self._failure_counts(state) - self._failures
        for failure in state.failures:
            if new[failure.controller, subject := self._names.general(failure.key)]:
                found.append(failing(failure, subject))
        return found

    def _compare(
        self, place: Place, values: Counter[object], pool: Counter[object], state: State
    ) -> Iterator[Difference]:
        fixed = self._fixed.get(place, Counter())
        usual_pool = self._pools.get((place[0].kind, place[1]))
        if place not in self._varying and values == fixed:
            return
        lacking, further = list((fixed - values).elements()), list((values - fixed).elements())
        varying = [list((run.get(place, Counter()) - fixed).elements()) for run in self._runs]
        if lacking and further and pool == usual_pool:
            # Objects have traded values, as they do with what is handed out in order of arrival.
            return
        if not any(varying):
            if not self._is_generation(place, lacking, further, state):
                yield changed(*place, lacking, further)
            return
        sizes = {len(each) for each in varying}
        if lacking:
            yield changed(*place, lacking, ())
        elif len(sizes) > 1:
            return
        elif len(further) != (size := sizes.pop()):
            count = f"has {values.total()} values, but {size + fixed.total()} {{usually}}"
            yield Difference(*place, count if values and size else _presence(bool(values)))
        elif "" in further and not any("" in each for each in varying):
            yield Difference(*place, "is empty, but not {usually}")
        elif usual_pool and (twice := [v for v in further if pool[v] > usual_pool[v] == 1]):
            yield Difference(*place, "shares {} with another, but not {usually}", [twice])
        else:
            yield from _compare_texts(place, varying, further)

    def _is_generation(
        self, place: Place, expected: Sequence[object], found: Sequence[object], state: State
    ) -> bool:
        """Whether this is a copy of some object's generation, which depends on the history."""
        pairs = {
            (str(generation), str(state.generations.get(key)))
            for key, generation in self._first.generations.items()
        }
        # Splitting at numbers puts them at the odd positions.
        usual, now = (_NUMBER.split(" ".join(map(str, each))) for each in (expected, found))
        return (
            bool(_COUNTS_WRITES.search(f"{field_name(place[1])} {usual}"))
            and usual[::2] == now[::2]
            and all(a == b or (a, b) in pairs for a, b in zip(usual, now, strict=True))
        )

    def _places(self, state: State, *, learning: bool = False) -> Places:
        found: Places = defaultdict(Counter)

        def visit(subject: Key, path: Path, value: Any) -> None:
            if not isinstance(value, Mapping | list):
                if value is not None:
                    found[subject, path][self._timeless(value)] += 1
                return
            for step, part in parts_of(value):
                if step not in self._steps and (learning or (subject, path) in self._loose):
                    self._loose.add((subject, path))
                    if isinstance(step, str):
                        found[subject, (*path, _ANY, "(key)")][step] += 1
                    step = (step[0], _ANY) if isinstance(step, tuple) else _ANY
                visit(subject, (*path, step), part)

        for key, content in state.objects.items():
            visit(self._names.general(key), (), content)
        return dict(found)

    def _timeless(self, value: object) -> object:
        """Two runs may fall into the same minute, so a time never counts as fixed."""
        text = TIME.sub(lambda time: time[0] if time[0] in self._given else _A_TIME, str(value))
        return value if text == str(value) else text

    def _random_values(self, places: Places) -> dict[Place, list[str]]:
        return {
            place: [str(value).replace(_A_TIME, " ") for value in rest.elements()]
            for place, values in places.items()
            if place in self._fixed and (rest := values - self._fixed[place])
        }

    def _failure_counts(self, state: State) -> Counter[tuple[str, Key]]:
        return Counter((each.controller, self._names.general(each.key)) for each in state.failures)


def _pools(places: Places) -> dict[tuple[str, Path], Counter[object]]:
    """The values of each field in all objects of a kind."""
    pools: dict[tuple[str, Path], Counter[object]] = defaultdict(Counter)
    for (subject, path), values in places.items():
        pools[subject.kind, path].update(values)
    return pools


def _all_steps(value: Any) -> Iterator[Step]:
    if isinstance(value, Mapping | list):
        for step, part in parts_of(value):
            yield step
            yield from _all_steps(part)


def _miscount(subject: Key, expected: int, found: int) -> Difference:
    if expected and found:
        return Difference(
            subject, (), f"exists {_times(found)}, but {_times(expected)} {{usually}}"
        )
    return Difference(subject, (), _presence(bool(found)))


def _presence(present: bool) -> str:
    return "exists, but not {usually}" if present else "is missing, but exists {usually}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _compare_texts(
    place: Place, varying: Sequence[Sequence[object]], found: Sequence[object]
) -> Iterator[Difference]:
    """A file or a URL with a password in it differs in every run, but the rest of it must not."""
    runs = [[PEM.sub("", str(value)) for value in values] for values in (*varying, found)]
    if not all(
        _IS_TEXT.search(text) and text.replace("\n", "").replace("\t", "").isprintable()
        for texts in runs[:-1]
        for text in texts
    ):
        return
    *words, now = (Counter(word for text in run for word in _WORD.findall(text)) for run in runs)
    *lines, lines_now = (sum(text.count("\n") for text in run) for run in runs)
    if lacking := functools.reduce(operator.and_, words) - now:
        yield Difference(*place, "lacks the text {}, which it has {usually}", [list(lacking)])
    elif len(set(lines)) == 1 and lines_now != lines[0]:
        yield Difference(
            *place, f"has {'more' if lines_now > lines[0] else 'fewer'} lines than {{usually}}"
        )
