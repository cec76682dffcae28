import re
import subprocess
import sys
from urllib.parse import unquote

import pytest

from tests.pages import FENCE, PAGES, ROOT


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if ":" not in path and not (
            target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))
        ):
            broken.append(link)
    assert broken == []


def test_the_site_shows_linked_files_and_fails_on_a_broken_link_or_anchor(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/one.py").write_text("first_example = 1\n")
    (tmp_path / "README.md").write_text(
        "# Front\n\n## Manual\n\n| Begin | [Start](docs/a.md), [examples](examples) |\n"
    )
    (tmp_path / "docs/a.md").write_text("# A\n\n## The `real` one\n")
    good = ["a.md#the-real-one", "../README.md#manual", "../examples/one.py", "../examples"]
    bad = ["absent.md", "a.md#no-anchor", "#nor-here", "../examples/absent.py"]
    (tmp_path / "docs/b.md").write_text("# B\n\n" + " ".join(f"[x]({to})" for to in good + bad))

    # Sphinx takes over the logging of its process.
    code = "import sys, pathlib, checks.manual as m; r = pathlib.Path(sys.argv[1]); "
    code += "sys.exit(m.build(r, r / 'site', {}))"
    command = [sys.executable, "-c", code, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 1
    warnings = [line for line in done.stderr.splitlines() if "WARNING" in line]
    assert len(warnings) == len(bad), done.stderr
    assert all(link.rpartition("#")[2].removesuffix(".md") in done.stderr for link in bad)
    assert 'href="../examples/one.py.html"' in (tmp_path / "site/docs/b.html").read_text()
    assert "first_example" in (tmp_path / "site/examples/one.py.html").read_text()
