"""Draws the ratios of `run.py --json FILE` as an SVG: chart.py FILE > docs/performance.svg"""

import json
import sys
from pathlib import Path

ROW, LEFT, UNIT = 24, 110, 300  # pixels: a row, the names, and a ratio of 1


def chart(reports):
    ratios = {name: report for name, report in reports.items() if report["ratio"]}
    width = LEFT + UNIT * max(1, *(report["ratio"] for report in ratios.values())) + 150
    height = ROW * (len(ratios) + 1.5)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'width="{width:.0f}" font-family="sans-serif" font-size="13">'
    )
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield f'<text x="{LEFT + UNIT}" y="16" text-anchor="middle">the fastest peer</text>'
    yield f'<path d="M{LEFT + UNIT} 22V{height:.0f}" stroke="#999" stroke-dasharray="3"/>'
    for row, (name, report) in enumerate(ratios.items(), 1):
        top, ratio = ROW * row + 4, report["ratio"]
        end, colour = LEFT + UNIT * ratio, "#2b7a78" if ratio <= 1 else "#b5533c"
        yield f'<text x="{LEFT - 8}" y="{top + 13}" text-anchor="end">{name}</text>'
        yield f'<path d="M{LEFT} {top + 9}H{end:.0f}" stroke="{colour}" stroke-width="17"/>'
        label = f"{ratio:.2f} of {report['fastest_peer']}"
        yield f'<text x="{end + 6:.0f}" y="{top + 13}">{label}</text>'
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(chart(json.loads(Path(sys.argv[1]).read_text())["workloads"])))
