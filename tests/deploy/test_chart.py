"""What the chart renders is valid, and what is unsafe or incomplete is refused."""

import tomllib

import kubernetes_validate
import pytest
import yaml

from ae_grpc import __version__
from tests.deploy.chart import CHART, NAMESPACE, helm, render
from tests.support.manual import ROOT, snippets

PLAIN = {
    "tls": {"secret": "", "plaintext": True},
    "proxy": {"upstream": "local", "credentialsSecret": ""},
    "oidc": {"issuer": "", "grants": []},
    "workers": {"tokenSecret": "ae-worker"},
    "networkPolicy": {"clients": [], "workerEgress": []},
}
NO_WORKERS = {"workers": {"replicas": 0}, "networkPolicy": {"enabled": False}}


def pod_of(workload):
    return workload["spec"]["template"]


@pytest.mark.parametrize("changes", [{}, PLAIN, NO_WORKERS], ids=["everything", "plain", "alone"])
def test_it_passes_lint_and_the_schemas_of_the_oldest_and_newest_kubernetes(changes):
    linted = helm("lint", "--strict", **changes)
    assert linted.returncode == 0, linted.stdout
    for resource in render(**changes).values():
        if not resource["apiVersion"].startswith("monitoring.coreos.com"):
            for version in ("1.25", kubernetes_validate.utils.latest_version()):
                kubernetes_validate.validate(resource, version, strict=True)


def test_the_manuals_values_make_a_proxy_and_workers(tmp_path):
    for number, text in enumerate(pages := snippets(ROOT / "docs/kubernetes.md", "yaml")):
        (tmp_path / f"{number}.yaml").write_text(text)
    files = ",".join(str(tmp_path / f"{number}.yaml") for number in range(len(pages)))
    assert {("StatefulSet", "ae-proxy"), ("Deployment", "ae-worker")} < set(render(values=files))


def test_the_default_image_is_this_release():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_a_worker_has_nothing_of_the_proxys_but_the_ca():
    resources = render()
    pod = pod_of(resources["Deployment", "ae-worker"])["spec"]
    text = yaml.dump(pod)
    assert ("ae-admin" in text, "ae-google" in text, text.count("ae-tls")) == (False, False, 1)
    assert (pod["serviceAccountName"], pod["automountServiceAccountToken"]) == ("ae-worker", False)
    assert "annotations" not in resources["ServiceAccount", "ae-worker"]["metadata"]
    config = tomllib.loads(resources["ConfigMap", "ae-proxy-oidc"]["data"]["oidc.toml"])
    assert config["grant"][0] == {
        "subject": f"system:serviceaccount:{NAMESPACE}:ae-worker",
        "role": "worker",
        "name": "ae-worker",
        "labels": {"pool": "pi"},
    }


def test_the_policies_let_workers_reach_only_the_proxys_grpc_port_and_dns():
    def selected(selector):
        return [
            name
            for (kind, name), each in resources.items()
            if kind in ("StatefulSet", "Deployment")
            and selector["matchLabels"].items() <= pod_of(each)["metadata"]["labels"].items()
        ]

    resources = render(**PLAIN)
    proxy, worker = (resources["NetworkPolicy", n]["spec"] for n in ("ae-proxy", "ae-worker"))
    (inward,), (outward, dns) = proxy["ingress"], worker["egress"]
    assert selected(proxy["podSelector"]) == selected(outward["to"][0]["podSelector"])
    assert selected(worker["podSelector"]) == selected(inward["from"][0]["podSelector"])
    assert [selected(each["podSelector"]) for each in (proxy, worker)] == [
        ["ae-proxy"],
        ["ae-worker"],
    ]
    assert inward["ports"] == outward["ports"] == [{"port": 50051}]
    assert {each["port"] for each in dns["ports"]} == {53}
    assert (worker["policyTypes"], "ingress" in worker) == (["Ingress", "Egress"], False)


ADMIN_VARIABLE = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "ae-admin", "key": "token"}}}
PROJECTED = {"name": "a", "projected": {"sources": [{"secret": {"name": "ae-tls"}}]}}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"image": {"repository": ""}}, "Set image.repository"),
        ({"proxy": {"adminTokenSecret": ""}}, "Set proxy.adminTokenSecret"),
        ({"tls": {"secret": ""}}, "Set tls.secret"),
        ({"tls": {"plaintext": True}}, "but not both"),
        ({"proxy": {"replicas": 2}}, "replicas"),
        ({"proxy": {"upstream": "gogle"}}, "upstream"),
        ({"oidc": {"grants": [{"subject": "*", "role": "root"}]}}, "role"),
        ({"oidc": {"issuer": ""}}, "oidc.grants needs oidc.issuer"),
        ({"oidc": {"issuer": "", "grants": []}}, "Workers need a token"),
        ({"workers": {"labels": {"pool": "Not a label"}}}, "pool"),
        ({"workers": {"image": ""}}, "Set workers.image"),
        ({"workers": {"labels": None}}, "Set workers.labels"),
        ({"workers": {"tokenSecret": "ae-admin"}}, "must not hold the proxy's Secret ae-admin"),
        ({"workers": {"env": [ADMIN_VARIABLE]}}, "Secret ae-admin"),
        ({"workers": {"volumes": [{"name": "a", "secret": {"secretName": "ae-google"}}]}}, "hold"),
        ({"workers": {"volumes": [PROJECTED]}}, "Secret ae-tls"),
        ({"monitoring": {"serviceMonitor": {"tokenSecret": ""}}}, "a viewer's token"),
    ],
)
def test_bad_values_are_refused_with_the_cause(changes, said):
    ended = helm("template", "ae", **changes)
    assert ended.returncode
    assert said in ended.stderr
