from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import ConfigMap, Node, Secret
from ctrlpy.cli.offline import describe_offline, offline_config
from ctrlpy.codegen.rbac import rbac_for
from tests.widgets import Gadget


class GadgetReconciler(Reconciler[Gadget]):
    def setup(self, builder):
        builder.owns(ConfigMap)
        builder.caches(Node)
        builder.caches(Secret, namespace="vault")
        builder.needs(Secret, "delete")

    async def reconcile(self, gadget):
        pass


class NodeReconciler(Reconciler[Node]):
    def setup(self, builder):
        builder.needs(Secret, "get", namespace="*")

    async def reconcile(self, node):
        pass


def grants(reconciler, **options):
    """As (namespace, resource, verb, name)."""
    roles = rbac_for(
        describe_offline([reconciler], offline_config(), **options),
        name="operator",
        namespace="home",
    )
    return {
        (role.namespace, resource, verb, name)
        for role in roles
        for rule in role.get("rules", ())
        for resource in rule["resources"]
        for verb in rule["verbs"]
        for name in rule.get("resourceNames", [None])
    }


def where(granted, resource, verb):
    return {each[0] for each in granted if each[1:3] == (resource, verb)}


def test_an_unlimited_operator_has_cluster_rights_except_where_it_names_a_namespace():
    granted = grants(GadgetReconciler())
    assert where(granted, "configmaps", "create") == where(granted, "events", "create") == {""}
    assert where(granted, "secrets", "list") == {"vault"}
    assert where(granted, "gadgets", "delete") == where(granted, "leases", "create") == set()


def test_a_limited_operator_has_cluster_rights_only_over_cluster_scoped_kinds():
    granted = grants(GadgetReconciler(), namespaces=["a", "b"])
    assert {resource for namespace, resource, *_ in granted if not namespace} == {"nodes"}
    for right in (("gadgets/status", "patch"), ("secrets", "delete"), ("events", "create")):
        assert where(granted, *right) == {"a", "b"}
    assert where(granted, "secrets", "list") == {"vault"}


def test_a_right_can_reach_beyond_the_limit():
    assert where(grants(NodeReconciler(), namespaces=["a"]), "secrets", "get") == {""}


def test_events_about_cluster_scoped_objects_may_go_to_default():
    assert "default" in where(grants(NodeReconciler(), namespaces=["a"]), "events", "create")


def test_a_leader_may_change_only_its_own_lease():
    granted = grants(NodeReconciler(), leader_elect=True, leader_election_namespace="home")
    assert {each for each in granted if each[1] == "leases"} == {
        ("home", "leases", "create", None),
        ("home", "leases", "get", "node-leader-election"),
        ("home", "leases", "update", "node-leader-election"),
    }
