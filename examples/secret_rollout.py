"""Watching referenced Secrets: a Deployment rolls when one of its own changes.

It also rolls once when it opts in, and when only the metadata of a Secret changes.
"""

import ctrlpy
from ctrlpy import Builder, MetadataOnly, Reconciler
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import Secret

OPT_IN = {"example.com/roll-on-secret-change": "true"}
VERSIONS = "example.com/secret-versions"

# A version shows that a Secret changed, so no value is fetched or cached.
SecretMetadata = MetadataOnly.of(Secret)


def secret_names(deployment: Deployment) -> set[str]:
    """The Secrets that its containers take environment variables from."""
    names: set[str | None] = set()
    for container in deployment.spec.template.spec.containers:
        names |= {each.secret_ref.name for each in container.env_from if each.secret_ref}
        sources = [each.value_from for each in container.env if each.value_from]
        names |= {each.secret_key_ref.name for each in sources if each.secret_key_ref}
    return {name for name in names if name}


class SecretRollout(Reconciler[Deployment]):
    def setup(self, builder: Builder) -> None:
        builder.reconciles(Deployment, labels=OPT_IN)
        builder.references(SecretMetadata, secret_names)

    async def reconcile(self, deployment: Deployment) -> None:
        versions = []
        for name in sorted(secret_names(deployment)):
            secret = await self.client.find(SecretMetadata, name, deployment.namespace)
            if secret is None:
                # New Pods might not start. The Secret's creation brings the next pass.
                self.events.warning(deployment, "NoSecret", f"The Secret {name} is absent")
                return
            versions.append(f"{name}={secret.metadata.resource_version}")
        deployment.spec.template.metadata.annotations[VERSIONS] = ",".join(versions)


if __name__ == "__main__":
    ctrlpy.main(SecretRollout())
