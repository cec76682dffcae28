"""From a staged operator to the text of its CRDs, its manifests or its chart."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from ctrlpy import manifests
from ctrlpy.cli.commands.deferred import require_unused
from ctrlpy.cli.commands.output import is_generated
from ctrlpy.cli.commands.staging import Stage, choose_names, names_after
from ctrlpy.codegen import helm
from ctrlpy.codegen.deploy import manifests_for, member_manifests
from ctrlpy.codegen.installation import Installation
from ctrlpy.codegen.kept import KeptNames, names_in
from ctrlpy.codegen.needed_crds import defined_crds
from ctrlpy.manager.spec import OperatorSpec
from ctrlpy.model import Unstructured


def staged_crds(
    stage: Stage, *, name: str | None, namespace: str | None, output: Path | None
) -> list[Unstructured]:
    _, namespace, names = choose_names(stage, name, namespace, _earlier(output))
    return defined_crds(stage.describe(namespace, names))


def crds_text(stage: Stage, crds: Sequence[Unstructured]) -> str:
    return _yaml("crds", stage, crds)


def deploy_text(
    stage: Stage,
    flags: Sequence[str],
    *,
    name: str | None,
    namespace: str | None,
    output: Path | None,
    **choices: Any,
) -> tuple[str, list[str]]:
    """The manifests, and what their user must know. `choices` are fields of `Installation`."""
    earlier = _earlier(output)
    name, home, names = choose_names(stage, name, namespace, earlier)
    installation = Installation(
        spec=stage.describe(home, names, cert_manager=choices["cert_manager"]),
        name=name,
        args=stage.arguments(flags, less=()),
        from_secret=[s for s in stage.settings if s.secret or (s.required and s.value is None)],
        create_namespace=namespace is None,
        **choices,
    )
    text = _yaml("deploy", stage, manifests_for(installation))
    notes = list(_notes(installation))
    if names != KeptNames() and earlier.deployment != name:
        notes += _upgrade_notes(installation.spec, stage.describe(home, KeptNames()))
    return text, notes


def member_text(stage: Stage, *, name: str | None, namespace: str | None) -> str:
    name, home, names = choose_names(stage, name, namespace, KeptNames())
    spec = stage.describe(home, names)
    if spec.fleet is None:
        raise click.UsageError("this operator has no members: add --member-secrets SELECTOR.")
    objects = member_manifests(spec, name=name, namespace=home, create_namespace=namespace is None)
    return _yaml("member", stage, objects)


def chart_files(
    stage: Stage, flags: Sequence[str], *, name: str | None, image: str | None, output: Path
) -> dict[str, str]:
    """The text of each file, by its path in the chart."""

    def installation(cert_manager: bool) -> Installation:
        spec = stage.describe(helm.NAMESPACE, names_after(helm.STEM), cert_manager=cert_manager)
        if (hooks := spec.webhooks) and hooks.served and hooks.settings.namespace != helm.NAMESPACE:
            raise click.UsageError("a chart takes no --webhook-namespace: it uses the release's.")
        return Installation(
            spec=spec,
            name=helm.NAME,
            image=image or "",
            args=stage.arguments(flags, less=stage.settings),
            from_secret=[each for each in stage.settings if each.secret],
            cert_manager=cert_manager,
        )

    if name is None and is_generated(earlier := output / "Chart.yaml"):
        name = manifests.parse_yaml(earlier.read_text("utf-8"), source=str(earlier))["name"]
    files = helm.chart_for(installation, chart=name or stage.default_name, settings=stage.settings)
    require_unused(stage.settings, "".join(files.values()))
    return files


def _earlier(output: Path | None) -> KeptNames:
    if output is None or not is_generated(output):
        return KeptNames()
    try:
        return names_in(manifests.load(output))
    except (manifests.ManifestError, LookupError) as error:
        raise click.ClickException(
            f"cannot read the names to keep from {output}; restore or remove it: {error}"
        ) from None


def _notes(installation: Installation) -> Iterator[str]:
    namespace, secret = installation.namespace, installation.options_secret
    if keys := [each.key for each in installation.from_secret if each.required]:
        files = " ".join(f"--from-file={key}=FILE" for key in keys)
        yield (
            f"the Pods read {', '.join(f'--{key}' for key in keys)} from a Secret, and wait for "
            f"it: kubectl create secret generic {secret} --namespace {namespace} {files}"
        )
    if installation.spec.pod.host_network and not installation.create_namespace:
        yield (
            f"the Pods use the host's network, so {namespace} needs the label "
            "pod-security.kubernetes.io/enforce=privileged"
        )


def _upgrade_notes(spec: OperatorSpec, after_first_part: OperatorSpec) -> Iterator[str]:
    """With no earlier output to read, nothing tells a new operator from one that is deployed."""
    flags = []
    if after_first_part.lease and after_first_part.lease != spec.lease:
        flags.append(f"--leader-election-id={after_first_part.lease.name}")
    old, new = after_first_part.webhooks, spec.webhooks
    if old and new and old.settings.name != new.settings.name:
        flags.append(f"--webhook-name={old.settings.name}")
    if flags:
        yield (
            "if this operator was deployed by ctrlpy's first release, keep its names: "
            f"add {' '.join(flags)}, or give the earlier file as --output"
        )


def _yaml(command: str, stage: Stage, objects: Sequence[Unstructured]) -> str:
    text = f"# Generated by `ctrlpy generate {command}`. Do not edit.\n{manifests.dump(objects)}"
    require_unused(stage.settings, text)
    return text
