"""Scores a program by how close its x is to pi. The example workers do the same by themselves."""

import argparse
import json
import math
import runpy
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--program-dir", type=Path, required=True)
parser.add_argument("--output-file", type=Path, required=True)
arguments = parser.parse_args()

x = runpy.run_path(str(arguments.program_dir / "initial_program.py"))["x"]
arguments.output_file.write_text(json.dumps({"score": -abs(x - math.pi)}), encoding="utf-8")
