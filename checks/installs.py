"""Installs ctrlpy outside the checkout, from a wheel and from a git URL, and uses it there.

Run it as `python -m checks.installs [wheel] [git]`. It takes the files as they are in the working
tree, committed or not, and needs git and a package index.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import click

ROOT = Path(__file__).parents[1]
_PACKAGES = ("ctrlpy/", "controllers/")
_OF_THIS_SHELL = ("PYTHONPATH", "VIRTUAL_ENV", "KUBECONFIG")


def run(*command: str | Path, cwd: Path) -> str:
    environment = {key: value for key, value in os.environ.items() if key not in _OF_THIS_SHELL}
    started = time.monotonic()
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900
    )
    line = " ".join([Path(command[0]).name, *map(str, command[1:])])
    click.echo(f"{time.monotonic() - started:6.1f} s  {line}")
    if result.returncode:
        raise click.ClickException(
            f"exit code {result.returncode}:\n{result.stdout}{result.stderr}"
        )
    return result.stdout


def expect(wanted: str, output: str) -> None:
    if wanted not in output:
        raise click.ClickException(f"expected {wanted!r} in:\n{output}")


def copy_of_checkout(folder: Path) -> Path:
    listing = run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def as_wheel(source: Path) -> str:
    folder = source.with_name("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ".", cwd=source)
    [wheel] = folder.iterdir()
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        missing = {name for name in files if name.startswith(_PACKAGES)} - set(archive.namelist())
    if missing:
        raise click.ClickException(f"the wheel lacks {', '.join(sorted(missing))}")
    return wheel.as_uri()


def as_git_url(source: Path) -> str:
    author = ["-c", "user.name=check", "-c", "user.email=check@example.com"]
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", *author, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=source)
    # Older versions of pip refuse a git URL without a host.
    return source.as_uri().replace("file://", "git+file://localhost")


def new_environment(folder: Path, *requirements: str, cwd: Path) -> Path:
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=cwd)
    pip: list[str | Path] = [sys.executable, "-m", "pip", "--python", folder]
    run(*pip, "install", "--no-compile", *requirements, cwd=cwd)
    return folder / "bin"


def check(folder: Path, publish: Callable[[Path], str]) -> None:
    origin = folder / "origin"
    url = publish(copy_of_checkout(origin / "source"))
    tools = new_environment(folder / "tools", f"ctrlpy[sandbox] @ {url}", cwd=folder)
    # From here on, nothing may depend on where ctrlpy came from.
    shutil.rmtree(origin)
    run(tools / "python", "-m", "controllers.main", "--sandbox", "--once", cwd=folder)
    run(tools / "ctrlpy", "init", "backup-operator", cwd=folder)

    # Moved, and in an environment of its own, as after a clone or in an image build.
    project = (folder / "backup-operator").rename(folder / "clone")
    own = new_environment(folder / "own", ".[test]", cwd=project)
    expect("2 passed", run(own / "pytest", cwd=project))
    generate = ["generate", "deploy", "backup_operator", "--image=backup:1", "--output=deploy.yaml"]
    run(own / "ctrlpy", *generate, cwd=project)
    expect("kind: Deployment", (project / "deploy.yaml").read_text())
    run(tools / "ctrlpy", *generate, "--check", cwd=project)
    flags = ["--sandbox", "--once", f"--apply={project / 'sample.yaml'}"]
    expect("default/sample", run(own / "python", "-m", "backup_operator", *flags, cwd=folder))


SOURCES = {"wheel": as_wheel, "git": as_git_url}


@click.command(help=__doc__)
@click.argument("sources", nargs=-1, type=click.Choice(list(SOURCES)))
def main(sources: Sequence[str]) -> None:
    for name in sources or SOURCES:
        with tempfile.TemporaryDirectory(prefix="ctrlpy-install-") as folder:
            check(Path(folder), SOURCES[name])
        click.echo(f"Installed from {name}: all passed.")


if __name__ == "__main__":
    main()
