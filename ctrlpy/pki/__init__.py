"""Keys, certificate authorities, the leaves they issue, and kubeconfigs built from them."""

from ctrlpy.pki.authority import Authority, LeafSpec
from ctrlpy.pki.certificates import Certificate, Leaf, bundle, read_bundle
from ctrlpy.pki.errors import PkiError
from ctrlpy.pki.keys import KeyPair
from ctrlpy.pki.kubeconfig import Kubeconfig, server_url

__all__ = [
    "Authority",
    "Certificate",
    "KeyPair",
    "Kubeconfig",
    "Leaf",
    "LeafSpec",
    "PkiError",
    "bundle",
    "read_bundle",
    "server_url",
]
