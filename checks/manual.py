"""Builds the manual into site/. Any warning, such as for a broken link or anchor, fails it.

The pages stay plain Markdown. Sphinx reads a copy of them, in the repository's own layout, to
which this adds the navigation, the reference, and a page for each other file that they link to.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from sphinx.cmd.build import build_main

from checks import reference

ROOT = Path(__file__).resolve().parent.parent
_LINK = re.compile(r"\[([^\]]*)\]\(([^)\s#]*)(?:#[^)\s]*)?\)")
_CODE = re.compile(r"^ *```.*?^ *```$|`[^`\n]*`", re.MULTILINE | re.DOTALL)
_IMAGES = (".png", ".svg")
_LANGUAGES = {".py": "python", ".yaml": "yaml", ".go": "go", ".toml": "toml"}
_REFERENCE = "docs/reference/index"


def build(root: Path, site: Path, generated: Mapping[str, str]) -> int:
    """Returns Sphinx's exit code. `generated` holds the reference's pages by name."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        shutil.copytree(root / "docs", source / "docs")
        for name, text in _pages(root, generated).items():
            (file := source / f"{name}.md").parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        shutil.rmtree(site, ignore_errors=True)
        folders = ["--conf-dir", ROOT / "docs", "--doctree-dir", Path(scratch, "trees")]
        return build_main(["--quiet", "--fail-on-warning", *map(str, [*folders, source, site])])


def _pages(root: Path, generated: Mapping[str, str]) -> dict[str, str]:
    """The text of each page, by its path without `.md`."""
    pages: dict[str, str] = {}
    written = [root / "README.md", *sorted((root / "docs").rglob("*.md"))]
    waiting = list(written)
    while waiting:
        path = waiting.pop()
        if (name := _name(path, root)) not in pages:
            text = path.read_text(encoding="utf-8") if path.suffix == ".md" else _view(path, root)
            waiting += _linked(text, path.parent, root)
            pages[name] = text if path in written else f"---\norphan: true\n---\n{text}"

    # README.md stays too, since other pages link to it by that name.
    readme = pages["README"]
    pages["index"] = readme + _navigation(readme, [_name(page, root) for page in written[1:]])
    pages["README"] = f"---\norphan: true\nnosearch: true\n---\n{readme}"
    if generated:
        pages |= {f"docs/reference/{name}": text for name, text in generated.items()}
        pages[_REFERENCE] += _toctree(list(generated), ":maxdepth: 1")
    return pages


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix().removesuffix(".md")


def _linked(text: str, folder: Path, root: Path) -> Iterator[Path]:
    """What exists of the links' targets. Sphinx reports the rest."""
    for _, link in _LINK.findall(_CODE.sub("", text)):
        target = Path(os.path.normpath(folder / unquote(link)))
        if link and root in target.parents and target.exists() and target.suffix not in _IMAGES:
            yield target


def _view(path: Path, root: Path) -> str:
    """What a repository browser would show for a file or a folder."""
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if each.name[0] not in "._")
        body = "\n".join(f"- [`{name}`]({path.name}/{name})" for name in names)
    else:
        language = _LANGUAGES.get(path.suffix, "text")
        body = f"~~~~~~{language}\n{path.read_text(encoding='utf-8')}\n~~~~~~"
    return f"# `{_name(path, root)}`\n\n{body}\n"


def _navigation(readme: str, manual: list[str]) -> str:
    """A section for each row of the README's table of pages, and one for the pages it omits."""
    table = readme.partition("\n## Manual\n")[2].partition("\n## ")[0]
    left = dict.fromkeys(manual)
    text = ""
    for caption, cell in re.findall(r"^\| (.+?) \| (.+) \|$", table, re.MULTILINE):
        entries = []
        for title, link in _LINK.findall(cell):
            name = link.removesuffix(".md").rstrip("/")
            if name in left or name not in manual:
                left.pop(name, None)
                entries.append(f"{title[:1].upper()}{title[1:].replace('`', '')} <{name}>")
        if entries:
            text += _toctree(entries, f":caption: {caption}\n:hidden:")
    return text + (_toctree(list(left), ":caption: More\n:hidden:") if left else "")


def _toctree(entries: list[str], options: str) -> str:
    return "\n".join(["", "```{toctree}", options, "", *entries, "```", ""])


if __name__ == "__main__":
    sys.exit(build(ROOT, ROOT / "site", reference.pages()))
