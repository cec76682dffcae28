"""Nobody can tell that `managedFields` are decoded late."""

import copy
import pickle

import msgspec
import pytest
from pydantic import model_validator

from ctrlpy import Unstructured
from ctrlpy.api.core_v1 import ConfigMap
from ctrlpy.baseline import imprint, snapshot
from ctrlpy.model import meta
from ctrlpy.model.base import from_json
from ctrlpy.model.managed_fields import from_stored_json
from tests.widgets import named


@pytest.fixture
async def raw(client, namespace):
    data = {f"key-{number}": "value" for number in range(100)}
    stored = await client.create(named(ConfigMap, "large", namespace, data=data))
    return msgspec.json.encode(stored.to_dict())


def emptied(obj):
    obj.metadata.managed_fields = []
    return obj.to_dict()


LOOKS = [
    lambda obj: obj.metadata.managed_fields,
    lambda obj: list(vars(obj.metadata).items()),
    lambda obj: dict(obj.metadata),
    lambda obj: (repr(obj.metadata), dir(obj.metadata), obj.metadata.model_fields_set),
    lambda obj: obj.to_dict(),
    lambda obj: obj.model_dump(),
    lambda obj: obj.model_dump_json(exclude_unset=True),
    lambda obj: copy.deepcopy(obj).to_dict(),
    lambda obj: obj.metadata.model_copy().to_dict(),
    lambda obj: pickle.loads(pickle.dumps(obj)).to_dict(),
    lambda obj: ConfigMap(metadata=obj.metadata).to_dict(),
    lambda obj: (snapshot(obj), obj.to_dict()),
    emptied,
    lambda obj: (delattr(obj.metadata, "managed_fields"), list(vars(obj.metadata))),
]


def test_every_way_of_looking_shows_the_same(raw):
    for look in LOOKS:
        assert look(from_stored_json(ConfigMap, raw)) == look(from_json(ConfigMap, raw))


def test_a_pass_that_does_not_look_decodes_none(raw, monkeypatch):
    decoded = []
    monkeypatch.setattr(meta, "from_json", lambda *given: decoded.append(given))
    obj = from_stored_json(ConfigMap, raw)
    assert obj.name == "large"
    assert imprint(obj) and snapshot(obj)
    assert not decoded
    assert len(obj.metadata.managed_fields) == len(decoded) == 1


def test_a_validator_sees_them(raw):
    class Checked(ConfigMap):
        @model_validator(mode="after")
        def has_a_manager(self):
            assert self.metadata.managed_fields
            return self

    assert from_stored_json(Checked, raw).metadata.managed_fields[0].manager == "test"


@pytest.mark.parametrize("place", ["aaa", "zzz"])
def test_those_of_an_embedded_copy_stay_where_they_are(raw, place):
    document = msgspec.json.decode(raw)
    document[place] = {"metadata": document["metadata"]}
    raw = msgspec.json.encode(document, order="sorted")
    assert from_stored_json(Unstructured, raw).to_dict() == document
