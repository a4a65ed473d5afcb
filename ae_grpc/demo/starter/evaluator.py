"""Scores one candidate. It runs in a sandbox, and a crash or a timeout becomes a penalty."""

import argparse
import json
import math
import runpy
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--program-dir", type=Path, required=True)
parser.add_argument("--output-file", type=Path, required=True)
arguments = parser.parse_args()

sine = runpy.run_path(str(arguments.program_dir / "initial_program.py"))["sine"]
points = [math.pi / 2 * i / 200 for i in range(201)]
errors = [abs(sine(x) - math.sin(x)) for x in points]
worst = max(errors) if all(map(math.isfinite, errors)) else math.nan

result = {
    "scores": [{"metric": "max_error", "score": worst}],
    # A model reads these when it writes the next candidate.
    "insights": [{"label": "worst", "text": f"At x = {points[errors.index(max(errors))]:.2f}."}],
}
arguments.output_file.write_text(json.dumps(result), encoding="utf-8")
