"""The scenarios run with the declared rights, so these must fit into Gardener's ClusterRole."""

import itertools

from controllers.providerlocal import ProviderLocalPlugin
from ctrlpy import Manager
from ctrlpy.cli.offline import offline_config
from ctrlpy.codegen.rbac import rbac_for
from ctrlpy.manager.manager import describe
from ctrlpy.webhook import WebhookOptions
from tests.controllers.providerlocal.chart import chart_rules

PARTS = ("apiGroups", "resources", "verbs", "resourceNames")


def allows(rule, right):
    listed = (rule.get(part, ["*"]) for part in PARTS)
    return all(
        "*" in values or value in values for value, values in zip(right, listed, strict=True)
    )


def test_gardeners_role_has_every_right_that_the_plugin_depends_on():
    manager = Manager(
        ProviderLocalPlugin(),
        config=offline_config("garden"),
        leader_elect=True,
        leader_election_namespace="garden",
        webhooks=WebhookOptions(namespace="garden"),
    )
    roles = rbac_for(describe(manager), name="extension", namespace="garden")
    rights = {
        right
        for role in roles
        for rule in role.get("rules", ())
        for right in itertools.product(*(rule.get(part, [""]) for part in PARTS))
    }
    granted = chart_rules()
    lacking = {
        (verb, resource)
        for group, resource, verb, name in rights
        if not any(allows(rule, (group, resource, verb, name)) for rule in granted)
        # Only an admission plugin that is off by default asks for these.
        and not resource.endswith("/finalizers")
    }
    # A reconciled kind implies these, but the plugin never writes them.
    unused = {("patch", "ingresses/status"), ("patch", "namespaces/status")}
    # Without this one, an Ingress gets a warning about its unused records.
    assert lacking - unused == {("delete", "dnsrecords")}
