"""Comparing a state with those of undisturbed runs."""

import base64
import hashlib
import itertools
import random

import pytest

from ctrlpy.check.differences import field_name
from ctrlpy.check.expectations import Expectation
from ctrlpy.check.messages import Failure, Key
from ctrlpy.check.names import Names
from ctrlpy.check.states import OUTSIDE, State, content_of

RANDOM = random.Random(0)


def token():
    return RANDOM.randbytes(8).hex()


def state(*objects, outside=(), failures=()):
    """Each object is a kind, a name and its other fields."""
    made = State(failures=failures)
    for kind, name, fields in objects:
        metadata = {"name": name, "uid": token(), **fields.get("metadata", {})}
        key = Key(kind, "default", name)
        made.objects[key] = content_of(key, fields | {"metadata": metadata})
        made.generations[key] = metadata.get("generation", 0)
    made.objects |= {Key(name, group=OUTSIDE): value for name, value in dict(outside).items()}
    return made


def differences(correct, found, given=""):
    """`correct` makes the state of an undisturbed run."""
    references = [correct(), correct()]
    expected = Expectation(references, Names([[each] for each in references]), given)
    assert expected.differences(correct()) == []
    return [
        f"{each.subject} {field_name(each.path)}: {each.wording.split(',')[0]}"
        for each in expected.differences(found)
    ]


def config(name="a", **data):
    return "ConfigMap", name, {"data": data}


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"colour": "red", "password": "other"}, []),
        ({"colour": "blue", "password": "other"}, ["data.colour: is {}"]),
        ({"password": "other"}, ["data.colour: lacks {}"]),
        ({"colour": "red", "password": "x", "size": "big"}, ["data.size: has {}"]),
        ({"colour": "red"}, ["data.password: is missing"]),
        ({"colour": "red", "password": ""}, ["data.password: is empty"]),
    ],
)
def test_a_random_value_may_differ_but_must_be_there(data, expected):
    found = differences(
        lambda: state(config(colour="red", password=token())), state(config(**data))
    )
    assert found == [f"ConfigMap default/a {each}" for each in expected]


@pytest.mark.parametrize(("count", "words"), [(1, "exists once"), (3, "exists 3 times")])
def test_objects_with_random_names_are_counted(count, words):
    def shards(count=2):
        return state(config("shard-index"), *(config(f"shard-{token()}") for _ in range(count)))

    assert differences(shards, shards(count)) == [f"ConfigMap default/shard-* : {words}"]


def test_any_of_several_generated_objects_may_be_the_one_that_is_named():
    def pool(leader=0):
        names = [f"worker-{token()}" for _ in range(3)]
        chosen = names[leader] if leader is not None else f"worker-{token()}"
        return state(config(leader=chosen), *(("Pod", name, {}) for name in names))

    assert differences(pool, pool(2)) == []
    assert "no longer agrees with" in differences(pool, pool(None))[0]


@pytest.mark.parametrize(
    "copy",
    [
        lambda value: value,
        lambda value: f"db://app:{value}@db/shop",
        lambda value: base64.b64encode(value.encode()).decode(),
        lambda value: hashlib.sha256(value.encode()).hexdigest()[:10],
    ],
    ids=["plain", "in a URL", "base64", "hash"],
)
def test_two_places_that_held_one_random_value_still_must(copy):
    def pair(stale=False):
        value = token()
        return state(config(password=value), config("b", copy=copy(token() if stale else value)))

    assert differences(pair, pair(stale=True)) == [
        "ConfigMap default/b data.copy: no longer agrees with"
    ]


@pytest.mark.parametrize(
    ("text", "words"), [("size 3\n", "lacks the text {}"), ("size 2\nold on\n", "has more lines")]
)
def test_the_rest_of_a_file_with_a_password_is_compared(text, words):
    def file(text="size 2\n"):
        return state(config(file=f"password {token()}\n{text}"))

    [found] = differences(file, file(text))
    assert found.startswith(f"ConfigMap default/a data.file: {words}")


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("2026-01-01T10:00:00Z", "2026-01-01T10:00:09Z"),
        ("seen at 2026-01-01 10:00", "seen at 2026-01-01 10:01"),
        ("Thu, 01 Jan 2026 10:00:00 GMT", "Fri, 02 Jan 2026 10:00:09 GMT"),
        ("backup-20260101-100000", "backup-20260101-100009"),
        (1767261600, 1767261609),
    ],
)
def test_a_time_on_which_two_runs_agree_is_not_fixed_unless_a_step_gives_it(first, later):
    def correct():
        return state(config(at=first))

    assert differences(correct, state(config(at=later))) == []
    assert differences(correct, state(config(at=later)), given=str(first)) != []


def test_two_expiry_times_that_fell_into_one_second_need_not_agree():
    seconds = itertools.count(2_114_000_000, 10)

    def certificates(apart=0):
        until = next(seconds)
        return state(config(until=str(until)), config("b", until=str(until + apart)))

    assert differences(certificates, certificates(apart=1)) == []


def test_generations_depend_on_the_history_but_a_stale_one_counts():
    def widget(generation=3, observed=3, replicas=3):
        status = {"observedGeneration": observed, "appliedGeneration": generation}
        status["message"] = f"2 parts of generation {generation} are applied"
        fields = {"metadata": {"generation": generation}, "status": status | {"size": replicas}}
        return state(("Widget", "a", fields))

    assert differences(widget, widget(1, 1)) == []
    assert differences(widget, widget(3, 2)) == [
        "Widget default/a status.observedGeneration: is {}"
    ]
    assert differences(widget, widget(1, 1, 1)) == ["Widget default/a status.size: is {}"]


def test_objects_may_trade_assigned_values_but_not_share_one():
    def ports(a=1, b=2):
        return state(config("a", port=a), config("b", port=b))

    assert differences(ports, ports(2, 1)) == []
    assert differences(ports, ports(1, 1)) == ["ConfigMap default/b data.port: is {}"]

    turns = itertools.cycle([(1, 2), (2, 1)])
    found = differences(lambda: ports(*next(turns)), ports(1, 1))
    assert found[0] == "ConfigMap default/a data.port: shares {} with another"


def test_outside_state_may_have_random_keys_and_any_order():
    def files(count=1, rows=("x", "y")):
        named = {f"{token()}.hosts": "a" for _ in range(count)}
        return state(outside=named | {"rows": list(rows), "byId": {token(): {"size": 1}}})

    assert differences(files, files(rows="yx")) == []
    assert differences(files, files(rows="xyy")) == ["rows [*]: has {}"]
    assert differences(files, files(2)) == ["* : exists twice"]


def test_a_pass_that_fails_only_after_the_disturbance_counts():
    def failing(*names):
        return state(failures=[Failure("c", Key("Widget", "", n), "no", "", False) for n in names])

    assert differences(lambda: failing("a"), failing("a", "b")) == [
        "Widget b : is left failing: {}"
    ]
