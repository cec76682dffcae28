"""A bar chart of the medians, with a line from the lowest to the highest run."""

from collections.abc import Iterator

from benchmarks.compare.figures import CPU, P50, P99, PEERS, RSS, TITLES, WALL, Figure
from benchmarks.compare.results import Results, Series

_ROWS = {"A": (WALL, CPU, RSS), "B": (WALL, CPU, RSS), "C": (P50, P99, CPU)}
_COLOURS = {"ctrlpy": "#1f6fb5", "go": "#8d99a6", "go-tuned": "#a9b4bf", "kopf": "#c9d1d9"}
_PANEL_WIDTH, _ROW_HEIGHT, _LONGEST_BAR, _MARGIN = 300, 152, 150, 16


def svg(results: Results) -> str:
    rows = [workload for workload in _ROWS if workload in results.workloads]
    width, height = 3 * _PANEL_WIDTH + 2 * _MARGIN, len(rows) * _ROW_HEIGHT + _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">',
        "<title>What ctrlpy, controller-runtime and kopf cost. Shorter is better.</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for row, workload in enumerate(rows):
        peers, top = results.workloads[workload], row * _ROW_HEIGHT + 26
        title = TITLES[workload].format(next(iter(peers.values())).size)
        lines.append(f'<text x="{_MARGIN}" y="{top}" font-weight="bold">{title}</text>')
        for column, figure in enumerate(_ROWS[workload]):
            lines.append(f'<g transform="translate({_MARGIN + column * _PANEL_WIDTH} {top + 22})">')
            lines += [*_panel(peers, figure), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _panel(peers: dict[str, Series], figure: Figure) -> Iterator[str]:
    yield f'<text fill="#59636e">{figure.label}</text>'
    highest = max(value for series in peers.values() for value in series.values(figure.key))
    scale, left = _LONGEST_BAR / (highest or 1), 62
    for place, name in enumerate(name for name in PEERS if name in peers):
        values, median = peers[name].values(figure.key), peers[name].median(figure.key) or 0
        y, low, high = 8 + place * 22, left + min(values) * scale, left + max(values) * scale
        yield (
            f'<text y="{y + 12}">{PEERS[name]}</text>'
            f'<rect x="{left}" y="{y}" width="{median * scale:.1f}" height="16" '
            f'fill="{_COLOURS[name]}"/>'
            f'<path d="M{low:.1f} {y + 8}H{high:.1f}" stroke="#1f2328"/>'
            f'<text x="{high + 6:.1f}" y="{y + 12}">{figure.show(median)}</text>'
        )
