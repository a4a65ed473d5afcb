"""Measures speed, as ratios within this one run."""

import argparse
from pathlib import Path

from benchmarks import calling, judging, operating, page, reading, running, survey, teams

_ALL = (
    running.rate,
    running.wait,
    running.idle,
    reading.best,
    reading.start,
    calling.calls,
    teams.teams,
    judging.calls_apart,
    operating.operations,
    page.page,
    survey.survey,
    survey.lifecycle,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--google", type=Path, help="A virtualenv that has Google's CLI and SDK.")
parser.add_argument("--only", nargs="+", choices=[each.__name__ for each in _ALL])
given = parser.parse_args()
for measure in _ALL:
    if measure.__name__ in (given.only or [measure.__name__]):
        print(measure.__name__)
        measure(given.google and given.google.absolute())
