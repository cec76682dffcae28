"""Pods for tests."""

from checks.node.base_images import SHELL
from ctrlpy.api.core_v1 import Pod
from ctrlpy.testing import eventually


def pod(name, namespace, *command, image=SHELL, container=None, **spec):
    """A Pod that runs `command` once, has the label `name`, and ends at once when deleted."""
    main = {"name": "main", "image": image, **(container or {})}
    if command:
        main["command"] = list(command)
    defaults = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
    metadata = {"name": name, "namespace": namespace, "labels": {"name": name}}
    return Pod.from_dict({"metadata": metadata, "spec": {"containers": [main], **defaults, **spec}})


async def output_of(client, kubectl, wanted):
    """Create the Pod, wait until it has succeeded, and return its log."""
    created = await client.create(wanted)

    async def ended():
        phase = (await client.get(Pod, created.name, created.namespace)).status.phase
        return phase if phase in ("Succeeded", "Failed") else None

    phase = await eventually(ended, timeout=120, interval=0.25)
    log = kubectl("logs", f"--namespace={created.namespace}", created.name)
    assert phase == "Succeeded", log
    return log
