"""The names by which Gardener knows this extension."""

PROVIDER = "local"
"""The `spec.type` of the extension objects that are ours."""
EXTENSION = "gardener-extension-provider-local"
"""The field manager of all writes, and the stem of many object names."""
GARDEN_NAMESPACE = "garden"
COREDNS_NAMESPACE = f"{EXTENSION}-coredns"
SHOOT_PROVIDER_LABEL = "shoot.gardener.cloud/provider"
SHOOT_ROLE = {"gardener.cloud/role": "shoot"}
"""The label of a shoot's namespace."""
