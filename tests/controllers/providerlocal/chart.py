"""The rights that Gardener's own Helm chart gives the extension."""

from ctrlpy import manifests
from tests.upstream import upstream


def chart_rules():
    text = upstream("gardener/chart/rbac.yaml").read_text()
    rules = text[text.index("rules:") :].partition("\n---")[0]
    return manifests.parse_yaml(rules, source="the chart")["rules"]
