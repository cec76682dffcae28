"""A client with a cache, for tests of reads and writes outside any pass."""

from ctrlpy import Reconciler
from ctrlpy.api.core_v1 import LimitRange


class Watching(Reconciler[LimitRange]):
    """Watches what it is told to, and never has a pass."""

    def __init__(self, *kinds, **options):
        self._kinds, self._options = kinds, options

    def setup(self, builder):
        for kind in self._kinds:
            builder.caches(kind, **self._options)

    async def reconcile(self, obj):
        raise AssertionError("no test makes a LimitRange")


async def cached_client(operate, proxy, *kinds, namespaces=None, **options):
    watching = Watching(*kinds, **options)
    scope = {} if namespaces is None else {"namespaces": namespaces}
    operator = await operate(watching, kubeconfig=proxy.kubeconfig, **scope)
    await operator.settle(quiet=0.05)
    return watching.client


def reads(proxy, mark, resource):
    """The gets and lists of a resource since `mark = len(proxy.requests)`."""
    recent = [r for r in proxy.requests[mark:] if r.method == "GET" and f"/{resource}" in r.path]
    return [r for r in recent if "watch" not in r.query]
