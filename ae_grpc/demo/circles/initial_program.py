"""Packs 26 circles into the unit square."""

import math

Point = tuple[float, float]
Circle = tuple[float, float, float]


# EVOLVE-BLOCK-START
def centres() -> list[Point]:
    return [
        *row(5, y=0.15, left=0.2, right=0.8),
        *row(5, y=0.35, left=0.2, right=0.8),
        *row(6, y=0.5, left=0.15, right=0.85),
        *row(5, y=0.65, left=0.2, right=0.8),
        *row(5, y=0.85, left=0.2, right=0.8),
    ]


def first_radius(room: float) -> float:
    return min(room * 0.5, 0.06)


# EVOLVE-BLOCK-END


def row(count: int, y: float, left: float, right: float) -> list[Point]:
    return [(left + (right - left) * i / (count - 1), y) for i in range(count)]


def pack() -> list[Circle]:
    """Gives each circle a first radius, and then lets each in turn grow until it touches."""
    points = centres()
    radii = [0.0] * len(points)

    def room(i: int) -> float:
        x, y = points[i]
        gaps = (math.dist(points[i], p) - radii[j] for j, p in enumerate(points) if j != i)
        return min(x, y, 1 - x, 1 - y, *gaps)

    for i in range(len(points)):
        radii[i] = first_radius(room(i))
    for i in range(len(points)):
        radii[i] = room(i)
    return [(x, y, radius) for (x, y), radius in zip(points, radii, strict=True)]
