import ipaddress

import msgspec
import pytest

from ctrlpy import Model, Resource
from ctrlpy.baseline import Baseline, snapshot
from ctrlpy.cache.entry import read_entry
from ctrlpy.model.mergepatch import diff


class Part(Model):
    a: int = 0
    b: int = 0


class Box(Resource, group="example.com", version="v1"):
    part: Part = Part()
    flags: list[object] = []
    address: ipaddress.IPv4Address | None = None


def decoded(**fields):
    data = {"metadata": {"name": "b", "uid": "u"}, "part": {"a": 0}, "flags": [1], **fields}
    data["padding"] = "x" * 5000
    entry = read_entry(Box.definition.gvk, msgspec.json.encode(data))
    box = entry.decode(Box)
    return box, Baseline(box, entry)


@pytest.mark.parametrize(
    ("edit", "patch"),
    [
        (lambda box: box.metadata.labels.update(x="1"), {"metadata": {"labels": {"x": "1"}}}),
        (lambda box: setattr(box.part, "b", 0), {"part": {"b": 0}}),
        (lambda box: setattr(box, "part", Part(b=0)), {"part": {"a": None, "b": 0}}),
        (lambda box: box.flags.__setitem__(0, True), {"flags": [True]}),
        (lambda box: setattr(box, "address", ipaddress.ip_address(1)), {"address": "0.0.0.1"}),
    ],
)
@pytest.mark.parametrize("unusual", [{}, {"address": "127.0.0.1"}])
def test_no_edit_passes_for_untouched(edit, patch, unusual):
    box, baseline = decoded(**unusual)
    assert baseline.untouched() == (not unusual)
    edit(box)
    assert not baseline.untouched()
    assert diff(baseline.saved, snapshot(box)) == patch
