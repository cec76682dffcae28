import ctrlpy
from ctrlpy.api.apps_v1 import Deployment, StatefulSet
from ctrlpy.api.core_v1 import Namespace
from ctrlpy.webhook import Admission, Denied, MutatingWebhook, ValidatingWebhook, WebhookBuilder

Workload = Deployment | StatefulSet


class TeamLabel(MutatingWebhook[Workload]):
    """Labels a workload with the team that its namespace belongs to."""

    namespace_selector = "team"

    def setup(self, builder: WebhookBuilder) -> None:
        builder.needs(Namespace, "get")

    async def mutate(self, workload: Workload, request: Admission[Workload]) -> None:
        namespace = await self.client.get(Namespace, request.namespace)
        workload.metadata.labels["team"] = namespace.metadata.labels["team"]


class PinnedImages(ValidatingWebhook[Workload]):
    namespace_selector = "team"

    async def validate(self, workload: Workload, request: Admission[Workload]) -> None:
        for container in workload.spec.template.spec.containers:
            image = container.image or ""
            if image.endswith(":latest") or ":" not in image.rpartition("/")[2]:
                raise Denied(f"the container {container.name} needs an image with a fixed tag")
        if workload.spec.replicas == 1:
            request.warn("a single replica is down whenever its node is")


if __name__ == "__main__":
    ctrlpy.main(TeamLabel(), PinnedImages())
