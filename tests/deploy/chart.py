"""Rendering the chart."""

import subprocess
from pathlib import Path

import yaml

from tests.support.manual import ROOT

CHART = ROOT / "deploy"
EVERYTHING = Path(__file__).with_name("values.yaml")
NAMESPACE = "ml"


def helm(*arguments, values=EVERYTHING, **changes):
    """Each change is a top-level value, and is merged into those of the file."""
    command = ["helm", *arguments, CHART, "--namespace", NAMESPACE, "-f", values, "-f", "-"]
    return subprocess.run(command, input=yaml.dump(changes), capture_output=True, text=True)


def render(**changes):
    """Returns the resources by kind and name."""
    ended = helm("template", "ae", **changes)
    assert ended.returncode == 0, ended.stderr
    resources = filter(None, yaml.safe_load_all(ended.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in resources}
