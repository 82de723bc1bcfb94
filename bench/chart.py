"""Draws an SVG bar chart from a JSON list of rows {label, pumice_ms, peer_ms}.

Each row has a scale of its own, so that a long case does not flatten the others.
"""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LONGEST_BAR, MARGIN = 720, 500, 20
HEADING_HEIGHT, ROW_HEIGHT, BAR_HEIGHT = 72, 70, 16
PUMICE_COLOUR, PEER_COLOUR, INK = "#1a66c2", "#a4abb5", "#1f2328"


def write_text(path: Path, text: str) -> None:
    part = path.with_name(path.name + ".part")
    part.write_text(text, encoding="utf-8")
    part.replace(path)


def words(x: float, y: float, text: str, is_bold: bool = False) -> str:
    weight = ' font-weight="bold"' if is_bold else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{weight}>{escape(text)}</text>'


def bar(x: float, y: float, length: float, colour: str, caption: str) -> str:
    shape = f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR_HEIGHT}" fill="{colour}"/>'
    return shape + words(x + length + 8, y + BAR_HEIGHT - 3, caption)


def draw_row(row: dict[str, Any], top: int) -> list[str]:
    ours, theirs = row["pumice_ms"], row["peer_ms"]
    scale = LONGEST_BAR / max(ours, theirs)
    caption = f"{ours:,.0f} ms, {theirs / ours:.1f}x as fast"
    return [
        words(MARGIN, top + 12, row["label"]),
        bar(MARGIN, top + 20, ours * scale, PUMICE_COLOUR, caption),
        bar(MARGIN, top + 22 + BAR_HEIGHT, theirs * scale, PEER_COLOUR, f"{theirs:,.0f} ms"),
    ]


def check_rows(rows: Any) -> None:
    if not isinstance(rows, list) or not rows:
        raise ValueError("the file must hold a list of rows")
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict) or not isinstance(row.get("label"), str):
            raise ValueError(f"row {number} has no label")
        for key in ("pumice_ms", "peer_ms"):
            if not isinstance(row.get(key), int | float) or not 0 < row[key] < math.inf:
                raise ValueError(f"row {number} has no positive {key}")


def chart(rows: Any, title: str, peer: str) -> str:
    """On a card of its own, since a picture cannot know the colour of the page around it."""
    check_rows(rows)
    height = HEADING_HEIGHT + len(rows) * ROW_HEIGHT + 4
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="14" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{WIDTH}" height="{height}" rx="8" fill="#f6f8fa"/>',
        words(MARGIN, 28, title, is_bold=True),
        bar(MARGIN, 40, BAR_HEIGHT, PUMICE_COLOUR, "pumice"),
        bar(MARGIN + 100, 40, BAR_HEIGHT, PEER_COLOUR, peer),
    ]
    for index, row in enumerate(rows):
        lines += draw_row(row, HEADING_HEIGHT + index * ROW_HEIGHT)
    return "\n".join([*lines, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("svg", type=Path)
    parser.add_argument("--title", default="Time of one step; each pair has its own scale")
    parser.add_argument("--peer", default="stable-diffusion.cpp")
    options = parser.parse_args()
    try:
        rows = json.loads(options.rows.read_bytes())
        write_text(options.svg, chart(rows, options.title, options.peer))
    except (ValueError, OSError) as problem:
        sys.exit(f"chart.py: {options.rows}: {problem}")


if __name__ == "__main__":
    main()
