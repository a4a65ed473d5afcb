"""Long lists, printed as they arrive."""

import asyncio
import json

import pytest

from ae_grpc import make_evaluation
from ae_grpc import v1alpha as pb
from ae_grpc.cli.listing import show_each, show_programs
from ae_grpc.cli.output import Output
from ae_grpc.errors import Error


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("ae_grpc.cli.listing._BATCH", 2)
    monkeypatch.setattr("ae_grpc.cli.listing._LONGEST_WAIT", 60)


async def arriving(items):
    for each in items:
        if isinstance(each, Error):
            raise each
        yield each


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("count", [0, 1, 4, 5])
def test_an_array_in_batches_is_the_same_text_as_a_whole_one(capsys, count, compact):
    items, output = [{"n": [n]} for n in range(count)], Output(json=True, compact=compact)
    output.result(items)
    whole = capsys.readouterr().out
    assert asyncio.run(show_each(output, arriving(items), dict, print)) == count
    assert capsys.readouterr().out == whole


def test_an_error_after_the_first_batch_ends_the_one_document(capsys):
    output = Output(json=True)
    with pytest.raises(Error) as caught:
        asyncio.run(show_each(output, arriving([1, 2, Error("Gone.")]), int, print))
    output.error(caught.value)
    assert json.loads(capsys.readouterr().out) == [1, 2, {"error": caught.value.as_json()}]


def test_the_headings_come_again_only_with_a_new_metric(capsys):
    scores = [{"a": 1}] * 4 + [{"a": 1, "b": 2}] + [{"a": 1}] * 2
    programs = [pb.AlphaEvolveProgram(name="p", evaluation=make_evaluation(s)) for s in scores]
    asyncio.run(show_programs(Output(json=False), arriving(programs), pb.ExperimentSummary()))
    lines = [line.split()[3:] for line in capsys.readouterr().out.splitlines() if "─" not in line]
    assert lines == [
        ["a", "Note"],
        *[["1.0"]] * 4,
        ["a", "b", "Note"],
        ["1.0", "2.0"],
        *[["1.0"]] * 2,
    ]
