"""The page's server and the report's file, without a browser."""

import pytest
import requests

import ae_grpc
from ae_grpc.client.aio import AsyncClient
from ae_grpc.dashboard.server import serving
from ae_grpc.names import EngineName
from ae_grpc.results.lookup import nickname
from tests.support import loop, samples

RELEASED_REPORT = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<link rel="icon" href="data:,">
<title>ae-grpc</title>
<style>body {}</style>
"""


def test_only_its_address_opens_the_page_and_bad_questions_get_reasons(ae, proxy, use_proxy):
    first, _ = (samples.launch(use_proxy(proxy).client) for _ in range(2))
    url = ae.start("dashboard", nickname(first)).stdout.readline().strip()
    for path in ("/", "/wrong/", "/wrong/api/home", "/é/api/status"):
        assert requests.get(url.rsplit("/", 2)[0] + path).status_code == 403
    assert requests.get(url).headers["Referrer-Policy"] == "no-referrer"
    key = requests.get(f"{url}api/home").json()
    for each in (key, nickname(first)):
        assert requests.get(f"{url}api/status?experiment={each}").json()["name"] == first
    for question, reason in {
        "status?experiment=exp-no-such": "There is no experiment",
        f"leaders?experiment={key}&metric=7": "only 1 metrics",
        f"leaders?experiment={key}&metric=-1": "whole number",
        f"program?experiment={key}&program=../x": "not a valid program name",
    }.items():
        response = requests.get(f"{url}api/{question}")
        assert (response.ok, reason in response.text) == (False, True)


def test_the_list_has_pages_a_filter_and_only_the_projects_experiments(start_proxy, monkeypatch):
    monkeypatch.setattr("ae_grpc.dashboard.directory._PAGE_SIZE", 2)
    proxy = start_proxy("local")
    ours = [samples.launch(proxy.client) for _ in range(3)]
    other = EngineName.of("another")
    proxy.client.launch_experiment(samples.config(), samples.SEED, samples.score(1), engine=other)
    with (
        loop.entered(loop.call(AsyncClient.like, proxy.client)) as client,
        loop.entered(serving(client)) as url,
    ):

        def listed(query):
            found = requests.get(f"{url}api/experiments?{query}").json()
            return [each["name"] for each in found["rows"]], found["more"]

        assert (listed(""), listed("page=1")) == ((ours[:0:-1], True), (ours[:1], False))
        assert listed(f"text={nickname(ours[1]).upper()}") == ([ours[1]], False)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.py", "x = 1\n"), ("__init__.py", ""), ("a.html", "<!doctype html>\n<title>Mine</title>")],
)
def test_a_report_replaces_no_other_file(client, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "link.htm").symlink_to(name)
    experiment = samples.launch(client)
    for target in (name, "link.htm"):
        with pytest.raises(ae_grpc.Error, match="is not an earlier report"):
            ae_grpc.write_report(client, experiment, tmp_path / target)
    assert (tmp_path / name).read_text() == text


@pytest.mark.parametrize("text", [RELEASED_REPORT, ""], ids=["released", "reserved"])
def test_a_report_replaces_an_earlier_one(client, tmp_path, text):
    (target := tmp_path / "report.html").write_text(text)
    for _ in range(2):
        ae_grpc.write_report(client, name := samples.launch(client), target)
        assert name in target.read_text()
