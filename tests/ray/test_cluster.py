"""A real Ray cluster. Ray probes outside addresses, so it runs where there is only loopback."""

import json
import os
import subprocess
import sys
import tempfile

import pytest

from tests.support import samples
from tests.support.evaluating import write
from tests.support.manual import ROOT

# It reports its node's shipped file, and that it is confined there.
BODY = """
    time.sleep(1)
    assert open("data/file").read() == "shipped" and not os.path.exists(".env")
    try:
        open({secret!r})
        result = None
    except PermissionError:
        pass
"""


@pytest.mark.timeout(400)
def test_an_experiment_completes_although_a_node_is_killed(tmp_path, task):
    home = write(tmp_path / "ray-home", {"ray_bootstrap_config.yaml": "{}", "secret": ""})
    samples.write_task(task, BODY.format(secret=str(home / "secret")))
    write(task, {"data/file": "shipped", ".env": "KEY=1"})
    # In a PID namespace, nothing outlives the scenario.
    isolated = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
    isolated += ["--map-root-user"] if os.geteuid() else []
    with tempfile.TemporaryDirectory() as short:  # Ray's socket paths are long.
        env = {"HOME": str(home), "RAY_TMPDIR": short, "TMPDIR": short}
        env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "the-cluster-token"}
        command = [*isolated, sys.executable, "-m", "tests.ray.scenario", task]
        output = subprocess.check_output(command, cwd=ROOT, env=os.environ | env, timeout=380)
    run = json.loads(output.splitlines()[-1])
    assert (run["state"], run["total_evaluated"], run["total_failed"]) == ("COMPLETED", 12, 0)
