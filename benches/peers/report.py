#!/usr/bin/env python3
"""Redraws docs/images/speed.svg and the main table of docs/performance.md from a run of the peers.

Usage: cargo run --release --manifest-path benches/peers/Cargo.toml | benches/peers/report.py
"""

import math
import re
import sys
from pathlib import Path
from statistics import geometric_mean, median

DOCS = Path(__file__).resolve().parents[2] / "docs"
BROKERS = {"kameo", "zenoh", "zeromq"}
COLOURS = {"ack": "#0072b2", "listen": "#009e73", "batch": "#e69f00"}

# Nanoseconds per message, by system.
Row = dict[str, float]


def read(text: str) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for workload, system, cost in re.findall(r"(?m)^(\S+) +(\S+) +([\d.]+) ns", text):
        rows.setdefault(workload, {})[system.removeprefix("leveret-")] = float(cost)
    return rows


def best(row: Row, brokers: bool) -> str | None:
    peers = [system for system in row if system not in COLOURS and (system in BROKERS) == brokers]
    return min(peers, key=row.__getitem__, default=None)


def speed_up(row: Row, way: str, brokers: bool = False) -> float | None:
    peer = best(row, brokers)
    return row[peer] / row[way] if peer and way in row else None


def table(rows: dict[str, Row]) -> str:
    lines = ["| Workload | Best channel | Best broker | `ack` | `listen` | `batch` |", "|" + " --- |" * 6]
    for workload, row in rows.items():
        peers = [f"{row[peer]:,.0f} {peer}" if peer else "" for peer in (best(row, False), best(row, True))]
        ours = [f"{row[way]:,.0f} ({speed_up(row, way):.2f}×)" if way in row else "" for way in COLOURS]
        lines.append("| " + " | ".join([workload, *peers, *ours]) + " |")
    # One row is thousands of times slower in a broker, and would lift a mean by half.
    summaries = (("channel**, geometric mean", False, geometric_mean), ("broker**, median", True, median))
    for label, brokers, average in summaries:
        cells = []
        for way in COLOURS:
            ratios = [ratio for row in rows.values() if (ratio := speed_up(row, way, brokers))]
            cells.append(f"**{average(ratios):.2f}×** (worst {min(ratios):.2f}×)")
        lines.append(f"| **Over the best {label} | | | " + " | ".join(cells) + " |")
    return "\n".join(lines)


def chart(rows: dict[str, Row]) -> str:
    def x(ratio: float) -> float:
        return round(330 + 125 * math.log2(min(max(ratio, 0.4), 10)), 1)

    top, step = 58, 22
    bottom = top + step * len(rows)
    shapes = [f'<rect width="760" height="{bottom + 28}" fill="white"/>']
    shapes.append('<text x="12" y="22" font-weight="bold">Speed-up over the best channel (right of 1× is faster)</text>')
    for index, (way, colour) in enumerate(COLOURS.items()):
        shapes.append(f'<circle cx="{520 + 78 * index}" cy="18" r="5" fill="{colour}"/>')
        shapes.append(f'<text x="{530 + 78 * index}" y="22">{way}</text>')
    for ratio in (0.5, 1, 2, 4, 8):
        colour = "#333" if ratio == 1 else "#ccc"
        shapes.append(f'<path d="M{x(ratio)} {top - 16}V{bottom - 6}" stroke="{colour}"/>')
        shapes.append(f'<text x="{x(ratio)}" y="{bottom + 12}" text-anchor="middle">{ratio}×</text>')
    for index, (workload, row) in enumerate(rows.items()):
        y = top + step * index
        shapes.append(f'<text x="12" y="{y + 4}">{workload}</text><path d="M160 {y}H750" stroke="#eee"/>')
        for way, colour in COLOURS.items():
            if ratio := speed_up(row, way):
                shapes.append(f'<circle cx="{x(ratio)}" cy="{y}" r="5" fill="{colour}" fill-opacity="0.85"/>')
    head = f'viewBox="0 0 760 {bottom + 28}" width="760" font-family="sans-serif" font-size="13" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', *shapes, "</svg>\n"])


def main() -> None:
    rows = read(sys.stdin.read())
    if not rows or not any(best(row, True) for row in rows.values()):
        sys.exit("pipe in a whole run of the peers, with the brokers")
    page = DOCS / "performance.md"
    text = re.sub(r"(?m)^\| Workload .*(\n\|.*)*", lambda _: table(rows), page.read_text(encoding="utf-8"), count=1)
    page.write_text(text, encoding="utf-8")
    (DOCS / "images" / "speed.svg").write_text(chart(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
