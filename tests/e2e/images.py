"""Images for tests. Each is tagged by its content, so a changed one always rolls a Deployment."""

import json
import os
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest

from checks.node import ROOT, images, layering, tools
from checks.node.cache import digest
from checks.node.commands import run

DEPENDENCIES = """\
FROM python:3.13-slim
RUN pip install --no-cache-dir {requirements} && python -m compileall -q /usr/local/lib
ENV PYTHONPATH=/app
USER 65532:65532
"""


class Images:
    """Builds in the rig, or with the shell command of `--build-image` if there is one."""

    def __init__(self, rig, command):
        self._rig = None if command else rig
        self._command = command

    def build(self, folder):
        """Build the folder's Dockerfile, give the cluster the image, and return its name."""
        name = _name_for(folder)
        if self._command:
            run("sh", "-c", self._command, env={**os.environ, "FOLDER": str(folder), "NAME": name})
        elif not self._rig:
            pytest.skip("the test builds an image: say how with --build-image")
        elif not images.present(name):
            images.build(self._rig, folder, name)
        return name

    def operator(self, *arguments, files=(), source=ROOT):
        """An image that runs `python *arguments` with the ctrlpy and controllers of `source`.

        `files` are put in /app, from where they can be imported. Only the first such image takes
        long to make, because the next ones share its dependencies.
        """
        project = tools.project_of(source)
        recipe = DEPENDENCIES.format(requirements=shlex.join(project["dependencies"]))
        entrypoint = ["python", *arguments]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            dockerfile, app = folder / "Dockerfile", folder / "app"
            if not self._rig:
                _copy_source(source, project["version"], files, app)
                dockerfile.write_text(f"{recipe}COPY app /app\nENTRYPOINT {json.dumps(entrypoint)}")
                return self.build(folder)
            dockerfile.write_text(recipe)
            base = self.build(folder)
            dockerfile.unlink()
            _copy_source(source, project["version"], files, app)
            name = _name_for(folder, base, entrypoint)
            if not images.present(name):
                run(self._rig.tools.python, "-I", "-m", "compileall", "-q", "-d", "/app", app)
                layering.extend(base, folder, name, entrypoint=entrypoint)
            return name


def _name_for(folder, *more):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    content = [(str(path.relative_to(folder)), path.read_bytes()) for path in files]
    return f"localhost/e2e:{digest(content, more)}"


def _copy_source(source, version, files, app):
    bytecode = shutil.ignore_patterns("__pycache__")
    for package in ("ctrlpy", "controllers"):
        shutil.copytree(source / package, app / package, ignore=bytecode)
    for file in files:
        shutil.copy(file, app)
    # The controllers ask for the version of the installed package.
    (app / "ctrlpy.dist-info").mkdir()
    (app / "ctrlpy.dist-info/METADATA").write_text(f"Name: ctrlpy\nVersion: {version}\n")
