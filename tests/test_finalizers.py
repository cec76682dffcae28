from ctrlpy import finalizers
from ctrlpy.api.core_v1 import ConfigMap


def test_edits_report_whether_they_changed_anything():
    obj = ConfigMap()
    assert not finalizers.remove(obj, "a.io/x")
    assert "metadata" not in obj.to_dict()
    assert finalizers.add(obj, "a.io/x") and finalizers.add(obj, "b.io/x")
    assert not finalizers.add(obj, "a.io/x")
    obj.metadata.finalizers.append("a.io/x")
    assert finalizers.remove(obj, "a.io/x")
    assert not finalizers.has(obj, "a.io/x")
    assert obj.to_dict()["metadata"] == {"finalizers": ["b.io/x"]}
