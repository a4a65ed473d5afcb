"""Each alert fires when it should, by Prometheus's own tool."""

import subprocess
from pathlib import Path

import yaml

from tests.deploy.chart import CHART, render

CASES = Path(__file__).with_name("alerts_test.yaml")
_, ALERTS = yaml.safe_load((CHART / "alerts.yaml").read_text())["groups"]


def promtool(*arguments):
    ended = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_every_alert_is_seen_both_quiet_and_firing():
    promtool("test", "rules", CASES)
    cases = yaml.safe_load(CASES.read_text())["tests"]
    seen = {(t["alertname"], bool(t["exp_alerts"])) for c in cases for t in c["alert_rule_test"]}
    assert seen == {(each["alert"], fires) for each in ALERTS["rules"] for fires in (False, True)}


def test_the_chart_has_the_same_rules_with_its_own_limits(tmp_path):
    rules = render()["PrometheusRule", "ae-proxy"]["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.dump(rules))
    promtool("check", "rules", tmp_path / "rules.yaml")
    limits, alerts = rules["groups"]
    assert alerts == ALERTS
    assert [each["expr"] for each in limits["rules"]] == ["vector(5e+07)", "vector(2.5)"]
