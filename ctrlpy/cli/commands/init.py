"""`ctrlpy init`."""

import keyword
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import click

_TEMPLATES = Path(__file__).parent / "project"
_HIDDEN = ("gitignore", "dockerignore")
_TAKEN_PACKAGES = {"ctrlpy", "controllers", "test", "tests", "vendor", *sys.stdlib_module_names}
_TAKEN_KINDS = {
    *("Annotated", "Builder", "Client", "Column", "Condition", "ConfigMap", "Field", "Model"),
    *("ObjectMeta", "Reconciler", "Resource"),
}
_GROUP = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+")


@click.command()
@click.argument("folder", metavar="NAME", type=click.Path(file_okay=False, path_type=Path))
@click.option("--kind", metavar="KIND", help="Default: from NAME, so Backup for backup-operator.")
@click.option(
    "--group", metavar="DOMAIN", default="example.com", show_default=True, help="Its API group."
)
def init(folder: Path, kind: str | None, group: str) -> None:
    """Create the folder NAME with one kind, its reconciler, a test, a Dockerfile and a README.

    NAME may be a path, such as "." for the present folder. No file is ever overwritten.
    """
    name = folder.resolve().name.lower().replace("_", "-")
    package = name.replace("-", "_")
    kind = kind or name.removesuffix("-operator").title().replace("-", "")
    if fault := next(_faults(name, package, kind, group), None):
        raise click.UsageError(fault)
    files = _render(name=name, package=package, kind=kind, group=group)
    try:
        if present := [path for path in files if (folder / path).exists()]:
            raise click.ClickException(
                f"{folder / present[0]} exists already; move it, or choose another NAME."
            )
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
    except OSError as error:
        raise click.ClickException(f"cannot create {error.filename}: {error.strerror}.") from None
    click.echo(
        f"Created {name}, with the kind {kind} in {group}. Next:\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  pip install -e '.[test]'\n"
        "  pytest\n"
        f"  ctrlpy run {package} --sandbox --apply sample.yaml --reload"
    )


def _faults(name: str, package: str, kind: str, group: str) -> Iterator[str]:
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name) or len(name) > 40:
        yield f"NAME must be a letter, then letters, digits and '-', 40 at most, not {name!r}."
    if package in _TAKEN_PACKAGES or keyword.iskeyword(package):
        yield f"{package} is taken as a name in Python; try {name}-operator."
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]{0,39}", kind):
        yield f"--kind must be up to 40 letters and digits, as in BackupPlan, not {kind!r}."
    if kind in _TAKEN_KINDS or keyword.iskeyword(kind):
        yield f"the project needs the name {kind} for something else; give another --kind."
    if not _GROUP.fullmatch(group):
        yield f"--group must be a domain in lower case, such as example.com, not {group!r}."
    if f".{group}".endswith((".k8s.io", ".kubernetes.io")):
        yield f"the group {group} belongs to Kubernetes; give a domain of your own as --group."


def _render(**values: str) -> dict[str, bytes]:
    from importlib import metadata

    import jinja2

    from ctrlpy.cli.commands.requirement import remote_url, wheel_of

    try:
        distribution = metadata.distribution("ctrlpy")
    except metadata.PackageNotFoundError:
        raise click.ClickException("install ctrlpy first: the project will need a copy.") from None
    files = {}
    if (url := remote_url(distribution.read_text("direct_url.json"))) is None:
        wheel, content = wheel_of(distribution)
        files[f"vendor/{wheel}"] = content
        url = f"{{root:uri}}/vendor/{wheel}"
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, keep_trailing_newline=True, trim_blocks=True
    )
    values["lower"] = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", values["kind"]).lower()
    for template in sorted(_TEMPLATES.rglob("*.j2")):
        path = template.relative_to(_TEMPLATES).with_suffix("").as_posix()
        path = f".{path}" if path in _HIDDEN else path.replace("package/", f"{values['package']}/")
        text = environment.from_string(template.read_text("utf-8")).render(values, url=url)
        files[path] = text.encode()
    return files
