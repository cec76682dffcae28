"""The debug page: one document without scripts or outside assets. All text is escaped here."""

from collections.abc import Sequence
from html import escape
from urllib.parse import urlencode

from ctrlpy.manager.debug.wording import Link, Section

POLICY = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"

_STYLE = """
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif }
body { margin: 1.5rem auto; padding: 0 1.5rem; max-width: 80rem }
header { display: flex; flex-wrap: wrap; gap: 1rem; align-items: center }
header, h1 { justify-content: space-between; margin: 0 }
h1 { font-size: 1.3rem } h1 a { color: inherit; text-decoration: none }
h2 { font-size: 1.05rem; margin: 1.6rem 0 .4rem } p { margin: .15rem 0 }
table { border-collapse: collapse; width: 100%; margin-top: .4rem }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0 }
th { font-size: .85rem; opacity: .7 } td { border-top: 1px solid #8884; overflow-wrap: break-word }
td.short, td a { white-space: nowrap } h2.alarming { color: light-dark(#b3261e, #f2918a) }
input, button { font: inherit; padding: .2rem .5rem }
"""


def render(sections: Sequence[Section], query: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>ctrlpy {escape(query)}</title><style>{_STYLE}</style>"
        '<header><h1><a href="./">ctrlpy</a></h1><form action="./">'
        f'<input name="object" size="36" aria-label="Object" value="{escape(query)}" '
        'placeholder="KIND/NAME or KIND/NAMESPACE/NAME"> <button>Explain</button></form></header>'
        f"<main>{''.join(map(_section, sections))}</main></html>"
    )


def _section(section: Section) -> str:
    text = f"<h2{' class=alarming' * section.alarming}>{escape(section.title)}</h2>"
    text += "".join(f"<p>{escape(note)}</p>" for note in section.notes)
    if not section.rows:
        return text
    header = "".join(f"<th>{escape(name)}</th>" for name in section.header)
    rows = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in section.rows)
    return f"{text}<table><tr>{header}</tr>{rows}</table>"


def _cell(cell: str | Link | list[str]) -> str:
    if isinstance(cell, Link):
        place = {"cluster": cell.cluster} if cell.cluster else {}
        address = "./?" + urlencode({"object": f"{cell.kind}/{cell.object}", **place})
        return f'<td><a href="{escape(address)}">{escape(str(cell))}</a></td>'
    if isinstance(cell, list):
        return f"<td>{'<br>'.join(map(escape, cell))}</td>"
    return (
        f'<td class="short">{escape(cell)}</td>' if len(cell) < 16 else f"<td>{escape(cell)}</td>"
    )
