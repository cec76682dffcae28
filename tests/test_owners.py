import pytest

from ctrlpy import owners
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import ConfigMap, Node
from ctrlpy.model import ObjectMeta


def make(kind, uid="", namespace="ns"):
    return kind(metadata=ObjectMeta(name="a", namespace=namespace, uid=uid))


def test_an_owner_is_promoted_once_and_never_demoted():
    obj, owner, node = make(ConfigMap), make(Deployment, "1"), make(Node, "2", "")
    assert owners.add(obj, node) and owners.add(obj, owner)
    assert owners.controller_of(obj) is None
    assert owners.set_controller(obj, owner)
    assert not owners.set_controller(obj, owner) and not owners.add(obj, owner)
    flags = {"controller": True, "blockOwnerDeletion": True}
    assert obj.to_dict()["metadata"]["ownerReferences"] == [
        {"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "2"},
        {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a", "uid": "1", **flags},
    ]
    assert owners.is_controlled_by(obj, owner) and not owners.is_controlled_by(obj, node)
    assert owners.find(obj, group="", kind="Node").uid == "2"
    assert owners.find(obj, group="", kind="Deployment") is None
    assert owners.remove(obj, owner) and not owners.remove(obj, owner)
    assert [ref.uid for ref in obj.metadata.owner_references] == ["2"]


def test_a_namesake_of_the_controller_cannot_take_over():
    obj = make(ConfigMap)
    owners.set_controller(obj, make(Deployment, "1"))
    with pytest.raises(owners.OwnershipError, match="controlled by Deployment a"):
        owners.set_controller(obj, make(Deployment, "2"))
    assert [ref.uid for ref in obj.metadata.owner_references] == ["1"]


@pytest.mark.parametrize("link", [owners.add, owners.set_controller])
@pytest.mark.parametrize(
    ("obj", "problem"),
    [
        (make(ConfigMap, namespace="other"), "another namespace"),
        (make(Node, namespace=""), "no namespace"),
        (make(Node), "no namespace"),
        (make(Deployment, "1"), "itself"),
    ],
)
def test_a_reference_that_garbage_collection_cannot_follow_is_refused(link, obj, problem):
    with pytest.raises(owners.OwnershipError, match=problem):
        link(obj, make(Deployment, "1"))
    assert not obj.metadata.owner_references


@pytest.mark.parametrize("edit", [owners.add, owners.set_controller, owners.remove])
def test_an_owner_needs_a_uid(edit):
    with pytest.raises(ValueError, match="has no UID"):
        edit(make(ConfigMap), make(Deployment))
