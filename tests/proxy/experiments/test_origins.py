"""Going on from an earlier run, and comparing runs, by RPC alone."""

import pytest

from ae_grpc import v1alpha as pb
from ae_grpc.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from ae_proxy.experiments.variety import most_varied
from tests.support.loop import run as run_on_loop
from tests.support.samples import END, SEED, START, config, evaluate_all, lease, score, x_of


def run(client, scores, origin=None, programs=20):
    seed = () if origin else (SEED, score(10))
    name = client.launch_experiment(
        config(programs, 1), *seed, minimize=["fitness"], origin=origin
    ).experiment
    return name, evaluate_all(client, name, *map(score, scores))


def test_the_local_engine_takes_the_others_in_on_top_of_its_budget(start_proxy):
    client = start_proxy("local").client
    first, programs = run(client, [9, 20, 7, 8])
    origin = client.choose_origin(first)
    assert [each.measurements[0].value for each in origin.programs] == [7, 8, 9, 10]
    second, _ = run(client, [6, 30], origin, programs=3)
    summary = client.get_summary(second)
    assert (summary.evaluated_count, summary.continuation.inherited_count) == (2, 3)
    assert summary.experiment.state == summary.experiment.COMPLETED
    assert summary.continuation.base_measurements[0].value == 10
    ranked = [*client.list_best_programs(second)]
    assert [each.measurements[0].value for each in ranked] == [6, 7, 8, 9, 10, 30]
    assert ranked[1].program.content == programs[2].content


def test_google_gets_the_others_as_context_and_lineage_outlives_the_earlier_runs(
    start_proxy, client
):
    local = start_proxy("local").client
    first, _ = run(local, [9, 7])
    second, (best,) = run(local, [5], local.choose_origin(first, 2))
    origin = local.choose_origin(second, 2)
    third, (child,) = run(client, [4], origin)
    context = client.get_experiment(third).config.generation_settings.context
    other = origin.programs[1]
    assert f"fitness = {other.measurements[0].value} (lower is better)" in context
    assert f"x = {x_of(other.program.content)}" in context
    line = [*client.list_ancestors(child.name, page_size=2)]
    runs = [each.program.name.rsplit("/", 2)[0] for each in line]
    assert [*dict.fromkeys(runs)] == [third, second, first]
    assert [each.measurements[0].value for each in (*line[:3], line[-1])] == [4, 5, 5, 10]
    assert line[2].program.name == best.name
    assert client.get_origin(third).base.program.content == SEED
    with pytest.raises(NotFoundError):
        local.get_origin(first)


def test_the_built_in_generator_breeds_from_inherited_programs(start_proxy):
    client = start_proxy("local").client
    first, _ = run(client, [9, 8, 7])
    origin = client.choose_origin(first)
    name = client.launch_experiment(config(60, 30), origin=origin, minimize=["fitness"]).experiment
    parents = {parent for each in lease(client, name, 30) for parent in each.parent_programs}
    assert len(parents) > 1


def test_a_long_line_is_handed_on_as_its_newest_and_the_seed(client, monkeypatch):
    monkeypatch.setattr("ae_proxy.experiments.descent._MAX_LINE", 1)
    name, _ = run(client, range(9, 0, -1))
    origin = client.choose_origin(name, 1)
    best, *between, seed = (
        e.program.name for e in client.list_ancestors(origin.programs[0].program.name)
    )
    assert between
    assert [(e.program.name, e.program.parent_programs) for e in origin.ancestors] == [
        (best, [seed]),
        (seed, []),
    ]


def test_a_near_copy_of_the_best_gives_way_to_another_idea():
    def program(code):
        file = {"path": "a.py", "content": f"{START}{code}\n{END}"}
        return pb.AlphaEvolveProgram(name=code, content={"files": [file]})

    loop = "for i in range({}): total += step(i) * weight(i)"
    ranked = [*map(program, [loop.format(9), loop.format(9), loop.format(8), "return solve(a, b)"])]
    assert run_on_loop(most_varied(ranked, 2)) == [ranked[0], ranked[3]]
    assert len(run_on_loop(most_varied(ranked, 9))) == 3


@pytest.mark.parametrize(
    "spoil",
    [
        lambda origin: origin.ClearField("programs"),
        lambda origin: origin.ClearField("experiment"),
        lambda origin: origin.programs[1].ClearField("measurements"),
        lambda origin: origin.programs.append(origin.programs[0]),
        lambda origin: setattr(origin.programs[1].program.content.files[0], "path", "../a.py"),
    ],
)
def test_a_bad_origin_launches_nothing(client, google, spoil):
    origin = client.choose_origin(run(client, [9])[0])
    spoil(origin)
    with pytest.raises(InvalidArgumentError):
        client.launch_experiment(config(), origin=origin)
    assert google.calls["CreateSession"] == 1


def test_a_comparison_has_each_gain_and_only_what_differs(client):
    names = [run(client, [7], programs=5)[0], run(client, [12], programs=9)[0]]
    found = client.compare_experiments(names)
    assert [(each.summary.experiment.name, each.gain) for each in found.runs] == [
        (names[0], 3),
        (names[1], 0),
    ]
    assert {each.setting: [*each.values] for each in found.differences} == {
        "run_settings.max_programs": ["5", "9"]
    }


def test_a_comparison_keeps_to_the_allowed_projects(start_proxy):
    client = start_proxy(allowed_projects=frozenset({"my-project"})).client
    name = run(client, [])[0]
    with pytest.raises(PermissionDeniedError):
        client.compare_experiments([name, name.replace("123456789012", "other")])
