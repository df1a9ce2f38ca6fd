#!/usr/bin/env python3
"""Turns the results of `bench.py --json` into a table and a chart.

    benches/report.py RESULTS.json [--into docs/performance.md]

It prints the table. With `--into`, the table replaces the one between the page's two `results`
comments, and the chart is written beside the page, as an SVG file of the same name.
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

PEERS = dict(eager="eager", compile="`torch.compile`", jax="JAX", candle="candle")
START, END = "<!-- results -->", "<!-- end of results -->"

# The chart's measures, in pixels.
WIDTH, LABELS, TOP, ROW, RIGHT = 760, 190, 56, 18, 50
AHEAD, BEHIND, INK, GRID = "#2a7ab0", "#c8553d", "#222", "#ddd"

Results = dict[str, dict[str, Any]]


def milliseconds(row: dict[str, Any], name: str) -> str:
    if name not in row:
        return "-"
    value = row[name] * 1e3
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def table(results: Results) -> str:
    heads = ["workload", "size", *PEERS.values(), "opsmith", "floor", "ratio", "bar", "memory"]
    lines = [heads, ["---"] * len(heads)]
    for name, row in results.items():
        times = [milliseconds(row, column) for column in (*PEERS, "opsmith", "floor")]
        bar = f"{row['bar']:g}" + (", missed" if row["ratio"] < row["bar"] else "")
        memory = f"{row['memory']:.2f}" if "memory" in row else "-"
        lines.append([name, row["size"], *times, f"{row['ratio']:.2f}", bar, memory])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def summary(results: Results) -> str:
    """Of the library's workloads. A user's ops are not among them."""
    rows = [row for row in results.values() if row["group"] != "user"] or list(results.values())
    mean = statistics.geometric_mean(row["ratio"] for row in rows)
    reached = sum(row["ratio"] >= row["bar"] for row in rows)
    return (
        f"Over {len(rows)} workloads the geometric mean of the ratios is {mean:.2f}, "
        f"and {reached} reach their bar."
    )


def chart(results: Results) -> str:
    """A bar for each ratio, from 1 on a scale of doublings."""
    ratios = sorted(((row["ratio"], name) for name, row in results.items()), reverse=True)
    least = min(math.floor(math.log2(ratios[-1][0])), -1)
    most = max(math.ceil(math.log2(ratios[0][0])), 1)
    height = TOP + ROW * len(ratios) + 10

    def x(ratio: float) -> float:
        return LABELS + (math.log2(ratio) - least) / (most - least) * (WIDTH - LABELS - RIGHT)

    def text(left: float, top: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{left:.0f}" y="{top}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [text(WIDTH / 2, 20, "The fastest peer's time over opsmith's", "middle")]
    for tick in (2.0**power for power in range(least, most + 1)):
        colour = INK if tick == 1 else GRID
        parts.append(f'<path d="M{x(tick):.0f} {TOP - 6}V{height - 6}" stroke="{colour}"/>')
        parts.append(text(x(tick), TOP - 12, f"{tick:g}", "middle"))
    for number, (ratio, name) in enumerate(ratios):
        top, (left, right) = TOP + ROW * number, sorted((x(1), x(ratio)))
        size = f'x="{left:.0f}" y="{top + 2}" width="{right - left:.0f}" height="{ROW - 5}"'
        parts.append(f'<rect {size} fill="{AHEAD if ratio >= 1 else BEHIND}"/>')
        parts.append(text(LABELS - 8, top + 13, name, "end"))
        parts.append(text(right + 5, top + 13, f"{ratio:.2f}"))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        f'font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    background = f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>'
    return "\n".join([head, background, *parts, "</svg>\n"])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("--into", type=Path, metavar="PAGE")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    if not results:
        parser.error(f"{options.results} holds no workload")
    report = f"{summary(results)}\n\n{table(results)}"
    print(report)
    if page := options.into:
        before, start, rest = page.read_text().partition(START)
        _, end, after = rest.partition(END)
        if not end:
            parser.error(f"{page} has no `{START}` followed by `{END}`")
        picture = page.with_suffix(".svg")
        picture.write_text(chart(results))
        shown = f"![The ratio of each workload]({picture.name})"
        page.write_text(f"{before}{start}\n{shown}\n\n{report}\n{end}{after}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
