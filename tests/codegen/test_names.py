import keyword

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlpy.codegen import names
from ctrlpy.model import Model, Resource


@pytest.mark.parametrize(
    ("wire", "attribute"),
    [
        ("clusterIP", "cluster_ip"),
        ("clusterIPs", "cluster_ips"),
        ("podCIDRs", "pod_cidrs"),
        ("hostIPC", "host_ipc"),
        ("openAPIV3Schema", "open_api_v3_schema"),
        ("insecureSkipTLSVerify", "insecure_skip_tls_verify"),
        ("enableIPv6DualStack", "enable_ipv6_dual_stack"),
        ("v4InternalSubnet", "v4_internal_subnet"),
        ("x-kubernetes-map-type", "x_kubernetes_map_type"),
        ("from", "from_"),
        ("schema", "schema_"),
        ("list", "list_"),
        ("toDict", "to_dict_"),
        ("3des", "field_3des"),
    ],
)
def test_attribute_names(wire, attribute):
    assert names.attribute_name(wire, Model) == attribute


def test_only_a_kind_avoids_the_members_of_resource():
    wires = ("name", "key", "definition")
    assert [names.attribute_name(w, Resource) for w in wires] == ["name_", "key_", "definition_"]
    assert [names.attribute_name(w, Model) for w in wires] == list(wires)


@given(st.text())
def test_any_text_gives_a_public_identifier(text):
    for name in (names.attribute_name(text, Model), names.pascal_case(text)):
        assert name.isascii()
        assert name.isidentifier()
        assert not name.startswith("_")
    assert not keyword.iskeyword(names.attribute_name(text, Model))
