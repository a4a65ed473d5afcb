"""The score over time, as an image."""

import itertools
import math
from html import escape
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api.text import printable
from ae_grpc.errors import Error

MAX_DOTS = 5000  # Besides the records. The picture has no room to tell more apart.
_LEFT, _RIGHT, _TOP, _BOTTOM = 110, 870, 50, 440  # The axes' box, in a picture of 900 by 500.


def draw(progress: pb.Progress, scoring: pb.Scoring, title: str, target: Path) -> None:
    if (suffix := target.suffix.lower()) not in (".png", ".svg", ".pdf"):
        raise Error(f"{target} does not end in .png, .svg or .pdf.")
    metric = next(iter(scoring.metrics), pb.Scoring.Metric())
    points = {
        point.number: each.value
        for point in sorted([*progress.sample, *progress.records], key=lambda e: e.number)
        for each in point.measurements
        if each.metric == metric.name
    }
    if not points:
        raise Error("There are no scores to plot.")
    svg = _draw(points, metric, title)
    target.write_bytes(svg.encode() if suffix == ".svg" else _convert(svg, suffix))


def _convert(svg: str, suffix: str) -> bytes:
    try:
        import vl_convert
    except ImportError:
        remedy = 'Add it with `pip install ".[plot]"`, or give --output a .svg file.'
        raise Error("PNG and PDF need ae-grpc's extra `plot`.", remedy=remedy) from None
    return vl_convert.svg_to_png(svg, scale=1.5) if suffix == ".png" else vl_convert.svg_to_pdf(svg)


def _draw(points: dict[int, float], metric: pb.Scoring.Metric, title: str) -> str:
    across = _ticks(0, max(*points, 5), _LEFT, _RIGHT)
    up = _ticks(min(points.values()), max(points.values()), _BOTTOM, _TOP)
    best = itertools.accumulate(points.values(), min if metric.minimize else max)
    places = [(_place(n, across), _place(score, up)) for n, score in points.items()]
    dots = "".join(dict.fromkeys(f"M{x} {y}h0" for x, y in places))
    steps = "".join(f"H{x}V{_place(y, up)}" for (x, _), y in zip(places, best, strict=True))
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 500" font-family="sans-serif" '
        'font-size="13" text-anchor="middle"><path d="M0 0H900V500H0" fill="white"/>',
        *(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#e2e8f0"/>' for _, y in up),
        *(f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{n:.13g}</text>' for n, y in up),
        *(f'<text x="{x}" y="{_BOTTOM + 20}">{n:.0f}</text>' for n, x in across),
        f'<path d="{dots}" stroke="#94a3b8" stroke-width="5" stroke-linecap="round"/>',
        f'<path d="M{places[0][0]} {places[0][1]}{steps}" stroke="#2563eb" fill="none"/>',
        f'<text x="490" y="28" font-size="17">{escape(printable(title))}</text>',
        '<text x="490" y="485">Program (the line is the best so far)</text>',
        f'<text transform="translate(18 245) rotate(-90)">{escape(printable(metric.name))}</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])


def _ticks(low: float, high: float, start: int, end: int) -> list[tuple[float, float]]:
    """Returns round values that cover a range, each with its place between `start` and `end`."""
    # Scores can differ by less than a double could divide into steps.
    rough = max(high - low or abs(high) or 1, abs(high) * 1e-11, 1e-300) / 6
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * each for each in (1, 2, 5, 10) if unit * each >= rough)
    first = math.floor(low / step)
    count = max(1, math.ceil(high / step) - first)
    return [((first + n) * step, start + (end - start) * n // count) for n in range(count + 1)]


def _place(value: float, ticks: list[tuple[float, float]]) -> int:
    (low, start), (high, end) = ticks[0], ticks[-1]
    return round(start + (end - start) * (value - low) / (high - low))
