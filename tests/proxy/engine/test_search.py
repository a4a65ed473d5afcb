"""Choosing parents, and the built-in generator."""

import ast
import itertools

import pytest

from ae_grpc import failure_of, make_evaluation, scores_of
from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import PENALTIES
from tests.support.samples import END, SEED, START, config, pareto, score, submission, x_of


def seed_of(block, path="a.py", start=START, end=END):
    return pb.AlphaEvolveProgramContent(files=[{"path": path, "content": start + block + end}])


def texts(programs):
    return [each.content.files[0].content for each in programs]


def test_only_code_within_blocks_changes_and_nothing_comes_twice(engine):
    before, after = f"limit = 1.5 + 2\n{START}", f"{END}print(2.5 * 3)\n"
    fixed = 'def f(x2, *a):  # 3.5 + 1\n    s = "4.5 - 1"\n'
    seed = seed_of(
        f"{fixed}    return min(x2 -0.001, 1e-3, 0x10) * -.5 < 7\n", "a.py", before, after
    )
    rising = itertools.count()
    name = engine.launch(config(300, 1), seed)
    made = texts(engine.serve(name, lambda content: score(next(rising))))
    assert len({seed.files[0].content, *made}) == 300
    for text in made:
        assert ast.parse(text)
        assert (text.startswith(before + fixed), text.endswith(after), "0x10" in text) == (
            True,
        ) * 3


def test_a_run_ends_when_no_variant_is_left(engine):
    name = engine.launch(config(), seed_of("y = min(a, b)\n"))
    assert texts(engine.serve(name, lambda content: score(1))) == [f"{START}y = max(a, b)\n{END}"]
    assert engine.state(name) == "COMPLETED"


def test_a_seed_repeats_a_run_across_a_restart_and_at_any_scale_of_scores(engine):
    def run(scale, restart_at=None):
        made = []
        name = engine.launch(config(60, 1), SEED, score(-2 * scale))
        for program in engine.serve(name, lambda c: score(-abs(x_of(c) - 3) * scale)):
            made.append(program)
            if len(made) == restart_at:
                engine.restart()
        return texts(made)

    assert run(1) == run(1, restart_at=30) == run(2.0**20)


def test_the_tuner_in_memory_makes_what_the_one_on_disk_would(engine):
    def run(between):
        name, made = engine.launch(config(61, 3), seed_of("x = 1.5 * 2.5 + 3 - 0.7\n")), []
        while programs := engine.acquire(name, 3):
            for each, text in zip(programs, texts(programs), strict=True):
                engine.submit(name, submission(each, score(-abs(x_of(each.content) - 9))))
                made.append(text)
            between()
        return made

    assert len(kept := run(lambda: None)) == 60
    assert run(engine.restart) == kept


def test_the_search_climbs_where_32_bits_show_no_difference(engine):
    name = engine.launch(config(100, 1), SEED, score(1e9 - 1.5))
    made = engine.serve(name, lambda c: score(1e9 - min(abs(x_of(c) - 3), 10)))
    assert min(abs(x_of(each.content) - 3) for each in made) < 0.001


def test_a_failure_is_never_a_parent(engine):
    name = engine.launch(config(100, 1))
    made = list(engine.serve(name, lambda c: score(PENALTIES[0] if x_of(c) > 2 else x_of(c))))
    failed = {each.name for each in made if failure_of(each.evaluation)}
    assert failed
    assert failed.isdisjoint(parent for each in made for parent in each.parent_programs)
    assert any(len(each.parent_programs) == 2 for each in made)


def test_pareto_sampling_keeps_parents_that_the_main_metric_would_drop(engine):
    def low_parents(chance):
        settings = config(200, 1)
        settings.MergeFrom(pb.AlphaEvolveExperimentConfig(**pareto(chance)))
        name = engine.launch(settings, SEED, make_evaluation({"up": 1.5, "down": -1.5}))
        made = list(
            engine.serve(name, lambda c: make_evaluation({"up": x_of(c), "down": -x_of(c)}))
        )
        leaders = sorted(made[:100], key=lambda each: scores_of(each.evaluation)["up"])
        low = {each.name for each in leaders[:50]}
        return sum(each.parent_programs[0] in low for each in made[100:])

    assert low_parents(0) == 0 < low_parents(1)


@pytest.mark.parametrize("count", [1, 4, 20])
def test_constants_are_tuned_to_a_far_target(engine, count):
    def error(content):
        values = ast.literal_eval(content.files[0].content.splitlines()[1])
        return sum((value - 3 - n / count) ** 2 for n, value in enumerate(values))

    seed = seed_of(f"{[1.0] * count}\n")
    name = engine.launch(config(40 * count + 60, 1), seed, score(-error(seed)))
    best = min(error(each.content) for each in engine.serve(name, lambda c: score(-error(c))))
    assert best < error(seed) / 20
