"""The modules whose `__all__` is public. `ctrlpy.api` and its modules are public too."""

MODULES = (
    "ctrlpy",
    "ctrlpy.applyset",
    "ctrlpy.codegen",
    "ctrlpy.conditions",
    "ctrlpy.finalizers",
    "ctrlpy.fleet",
    "ctrlpy.manifests",
    "ctrlpy.owners",
    "ctrlpy.pki",
    "ctrlpy.predicates",
    "ctrlpy.sandbox",
    "ctrlpy.testing",
    "ctrlpy.webhook",
    "ctrlpy.workloads",
)
