"""The documentation's pages, and the code in them."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each fenced block, as (language, first line's number, text)."""
    text = page.read_text()
    for match in FENCE.finditer(text):
        yield match[2], text.count("\n", 0, match.start(3)) + 1, textwrap.dedent(match[3])


def write_files(page, folder):
    """Append each block that opens with a comment such as `# main.py` to the file of that name."""
    for _, _, text in blocks(page):
        if named := re.match(r"# (\w+\.(?:py|yaml))\n", text):
            with (folder / named[1]).open("a") as file:
                file.write(text)
