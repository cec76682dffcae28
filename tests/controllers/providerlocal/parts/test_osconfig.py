"""OperatingSystemConfigs."""

import pytest

from controllers.providerlocal.kinds import (
    OperatingSystemConfig,
)
from controllers.providerlocal.osconfig import OperatingSystemConfigReconciler
from ctrlpy import owners
from ctrlpy.api.core_v1 import Secret
from tests.controllers.providerlocal.garden import (
    annotate,
    gone,
    perform,
    reaches,
)
from tests.controllers.providerlocal.parts.objects import (
    DEFAULTS,
    create,
    credentials,
)


async def test_a_config_is_rendered_into_a_secret(client, run, shoot):
    await run(OperatingSystemConfigReconciler(DEFAULTS))
    token = {"secretRef": {"name": "backup", "dataKey": "token"}, "transmitUnencoded": True}
    config = await create(
        client,
        OperatingSystemConfig,
        "node",
        shoot,
        metadata={"finalizers": ["example.com/other"]},
        type="local",
        purpose="provision",
        reloadConfigFilePath="/var/lib/config",
        files=[{"path": "/etc/token", "content": token}],
        units=[{"name": "kubelet.service", "content": "[Unit]"}],
    )
    failed = await reaches(client, config, "Create", "Error")
    assert f"Secret {shoot}/backup" in failed.status.last_error.description
    await credentials(client, shoot)
    await annotate(client, config, "reconcile")
    config = await reaches(client, config, "Create")
    assert config.metadata.finalizers[1] == "extensions.gardener.cloud/operatingsystemconfigs"
    # Today's CRD has none of these three fields.
    if config.spec.reload_config_file_path:
        assert config.status.units == ["kubelet.service"]
        assert config.status.command == "/usr/bin/env bash /var/lib/config"
    result = await client.get(Secret, "osc-result-node", shoot)
    assert config.status.cloud_config.secret_ref.to_dict() == result.key._asdict()
    assert owners.is_controlled_by(result, config)
    assert b"\nbackup\n" in result.data["cloud_config"]

    assert not (await perform(client, config, "migrate")).metadata.finalizers
    restored = {"status": {"cloudConfig": {"secretRef": {"name": "earlier"}}}}
    await client.patch(config, restored, subresource="status")
    await perform(client, config, "restore")
    assert (await client.get(Secret, "earlier", shoot)).data == result.data
    await client.delete(config)
    await gone(client, config)


@pytest.mark.needs_current_crds
async def test_a_file_in_an_image_is_left_to_the_node_agent(client, run, shoot):
    in_image = {"imageRef": {"image": "example.com/hyperkube", "filePathInImage": "/kubelet"}}
    files = [
        {"path": "/opt/bin/kubelet", "content": in_image},
        {"path": "/etc/motd", "content": {"inline": {"encoding": "", "data": "hello"}}},
    ]
    config = await create(
        client, OperatingSystemConfig, "pool", shoot, type="local", purpose="reconcile", files=files
    )
    if not config.to_dict()["spec"]["files"][0]["content"]:
        pytest.skip("Gardener v1.71 has no imageRef")
    await run(OperatingSystemConfigReconciler(DEFAULTS))
    await reaches(client, config, "Create")
    script = (await client.get(Secret, "osc-result-pool", shoot)).data["cloud_config"]
    assert b"/etc/motd" in script
    assert b"kubelet" not in script
