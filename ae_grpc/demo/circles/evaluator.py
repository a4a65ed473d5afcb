"""Checks a packing for itself, and scores it by the sum of its radii."""

import argparse
import itertools
import json
import math
import runpy
from pathlib import Path

COUNT = 26
TOLERANCE = 1e-12


def fault_in(circles: list[tuple[float, float, float]]) -> str:
    if len(circles) != COUNT:
        return f"There are {len(circles)} circles, not {COUNT}."
    for i, (x, y, radius) in enumerate(circles):
        if not (radius > 0 and all(radius <= gap + TOLERANCE for gap in (x, y, 1 - x, 1 - y))):
            return f"Circle {i} has no size or leaves the square."
    for (i, a), (j, b) in itertools.combinations(enumerate(circles), 2):
        if math.dist(a[:2], b[:2]) + TOLERANCE < a[2] + b[2]:
            return f"Circles {i} and {j} overlap."
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program-dir", type=Path, required=True)
    parser.add_argument("--output-file", type=Path, required=True)
    arguments = parser.parse_args()

    circles = runpy.run_path(str(arguments.program_dir / "initial_program.py"))["pack"]()
    fault = fault_in(circles)
    total = None if fault else math.fsum(radius for _, _, radius in circles)
    result = {
        "scores": [{"metric": "sum_of_radii", "score": total}],
        "insights": [{"label": "invalid", "text": fault}] if fault else [],
    }
    arguments.output_file.write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    main()
