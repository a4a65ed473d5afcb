"""A worker penalises a candidate only for its own fault."""

import asyncio
import itertools
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from ae_grpc import failure_of, make_evaluation, make_failure
from ae_grpc.errors import Error, OutageError, TaskError
from ae_grpc.evaluation.runner.messages import COMPUTING
from tests.support.evaluating import serve
from tests.support.loop import eventually
from tests.support.samples import SEED, launch, score


def raising():
    raise ConnectionRefusedError("the licence server is down")


SYMPTOMS = {
    "caught": lambda: make_failure("failed: the licence server is down"),
    "missing": lambda: make_failure("crash: status 1", [("output", "No module named 'licence'")]),
    "hanging": lambda: make_failure("timeout: no result after 5 s"),
    "other metric": lambda: make_evaluation({"licence": 0}),
    "raised": raising,
}


class Machine:
    """Its `evaluate` fails while `down`, which begins at a given evaluation."""

    def __init__(self, breaks_at, symptom="caught", lasts=None):
        self.breaks_at, self.symptom, self.lasts = breaks_at, SYMPTOMS[symptom], lasts
        self.down, self.calls, self.said = False, [], []

    async def evaluate(self, program):
        self.calls.append(program.name)
        if len(self.calls) == self.breaks_at:
            self.down = True
        if self.lasts and len(self.calls) == self.breaks_at + self.lasts:
            self.down = False
        down = self.down
        await asyncio.sleep(0.002)
        return self.symptom() if down else score(1)

    def repair(self, notice):
        self.said.append(notice)
        self.down = False


def failures(google):
    return [reason for each in google.accepted if (reason := failure_of(each.evaluation))]


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_an_outage_is_waited_out_and_costs_no_candidate(proxy, google, symptom, workers):
    machine = Machine(5, symptom)
    name = launch(proxy.client, max_programs=21, concurrency=8)
    serve(proxy, name, machine.evaluate, workers=workers, notify=machine.repair)
    assert (len(google.accepted), failures(google)) == (20, [])
    broke, mended = machine.said
    assert "seed no longer scores" in broke
    assert "scores again" in mended


@pytest.mark.parametrize("lasts", [1, 2, 3])
@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_an_outage_that_is_over_before_anyone_looks_costs_none(proxy, google, symptom, lasts):
    name = launch(proxy.client, max_programs=11)
    serve(proxy, name, Machine(3, symptom, lasts).evaluate, workers=3)
    assert (len(google.accepted), failures(google)) == (10, [])


@pytest.mark.parametrize("workers", [2, 12])
def test_left_broken_it_gives_all_back_and_ends_at_the_limit(proxy, google, workers):
    name = launch(proxy.client, max_programs=100, concurrency=30)
    machine = Machine(1, "raised")
    with pytest.raises(OutageError, match="licence server is down"):
        serve(proxy, name, machine.evaluate, workers=workers, outage_limit=0.5)
    assert len(google.lock_tokens) <= workers + 5
    assert (google.accepted, list(proxy.client.list_leases())) == ([], [])


def test_candidates_that_went_back_do_not_count_toward_the_workers_own_limit(proxy, google):
    machine = Machine(3)
    name = launch(proxy.client)
    serve(proxy, name, machine.evaluate, workers=1, max_candidates=3, notify=machine.repair)
    assert eventually(lambda: len(google.accepted) == 3)
    assert not failures(google)


def test_a_broken_worker_leaves_when_others_have_finished(proxy, google):
    name, broken = launch(proxy.client, max_programs=5), Machine(1)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(serve, proxy, name, broken.evaluate, notify=broken.said.append)
        eventually(lambda: broken.said)
        serve(proxy, name, Machine(0).evaluate)
        waiting.result()
    assert (len(google.accepted), failures(google)) == (4, [])


@pytest.mark.parametrize(
    ("reason", "runs", "seeds"),
    [
        ("syntax error: a.py: invalid syntax", 1, 0),
        ("refused: a.py adds eval", 1, 0),
        ("memory: it used more than 9 MiB", 1, 1),
        (f"timeout: no result after 5 s{COMPUTING}", 1, 1),
        ("failed: wrong answer", 2, 1),
        ("crash: killed by a signal (Killed)", 2, 2),
    ],
)
def test_what_a_lone_honest_failure_costs(proxy, google, reason, runs, seeds):
    calls = Counter()

    async def evaluate(program):
        calls[is_seed := program.name == "seed"] += 1
        return score(1) if is_seed else make_failure(reason)

    serve(proxy, launch(proxy.client, max_programs=2), evaluate)
    assert (failures(google), calls[False], calls[True]) == ([reason], runs, seeds)


def test_a_later_success_spares_the_seed(proxy, google):
    fails, turns, calls = {}, itertools.cycle([False, True, False]), Counter()

    async def evaluate(program):
        calls[program.name] += 1
        if program.name not in fails:
            fails[program.name] = next(turns)
        await asyncio.sleep(0 if fails[program.name] else 0.3)
        return make_failure("failed: wrong") if fails[program.name] else score(1)

    serve(proxy, launch(proxy.client, max_programs=10, concurrency=9), evaluate, workers=1)
    assert (len(failures(google)), calls["seed"]) == (3, 0)


def test_failures_at_once_share_one_check(proxy, google):
    calls, together = Counter(), asyncio.Barrier(4)

    async def evaluate(program):
        calls[program.name] += 1
        if program.name == "seed":
            return score(1)
        await together.wait()
        return make_failure("failed: wrong")

    serve(proxy, launch(proxy.client, max_programs=5), evaluate, workers=4)
    assert (len(failures(google)), calls["seed"]) == (4, 1)


def test_a_success_does_not_speak_for_a_library_that_it_may_not_use(proxy, google):
    uses, turns, said = {"seed": True}, itertools.cycle([True, False]), []

    async def evaluate(program):
        if program.name not in uses:
            uses[program.name] = next(turns)
        return SYMPTOMS["missing"]() if uses[program.name] and not said else score(1)

    serve(proxy, launch(proxy.client, max_programs=9), evaluate, workers=4, notify=said.append)
    assert (len(google.accepted), failures(google)) == (8, [])


def test_a_seed_that_this_evaluator_cannot_score_stops_nothing(proxy, google):
    names = []

    async def evaluate(program):
        names.append(program.name)
        good = program.content != SEED and program.name in (names[0], "seed")
        return score(1) if good else make_failure("failed: wrong")

    serve(proxy, launch(proxy.client, max_programs=4, concurrency=1), evaluate, outage_limit=0)
    assert failures(google) == ["failed: wrong"] * 2


def test_a_candidate_that_makes_the_evaluator_raise_fails_alone(proxy, google):
    names, said = [], []

    async def evaluate(program):
        names.append(program.name)
        if program.name == names[0]:
            raise KeyError("a secret")
        return score(1)

    serve(proxy, launch(proxy.client, max_programs=6), evaluate, workers=2, notify=said.append)
    assert (len(google.accepted), failures(google)) == (5, ["crash: the evaluator raised KeyError"])
    assert "a secret" in said[0]
    assert "a secret" not in str(google.accepted)


async def cancelled_within():
    (inner := asyncio.ensure_future(asyncio.sleep(9))).cancel()
    await inner


async def exiting():
    sys.exit(1)


async def wrong_type():
    return {"fitness": 1}


async def too_large():
    return score(1, [("log", "x" * (2 << 20))])


async def unusable():
    raise TaskError("a mistake in the settings")


def first_goes_wrong(wrong):
    """The three others are under way when it does."""
    names, begun = [], asyncio.Event()

    async def evaluate(program):
        names.append(program.name)
        if len(names) == 4:
            begun.set()
        await begun.wait()
        if program.name == names[0]:
            return await wrong()
        await asyncio.sleep(0.3)
        return score(1)

    return evaluate


@pytest.mark.parametrize(
    ("wrong", "raised"),
    [(cancelled_within, "CancelledError"), (exiting, "SystemExit"), (wrong_type, "TypeError")],
)
def test_whatever_one_evaluation_raises_it_fails_alone(proxy, google, wrong, raised):
    serve(proxy, launch(proxy.client, max_programs=5), first_goes_wrong(wrong), workers=4)
    assert (len(google.accepted), failures(google)) == (
        4,
        [f"crash: the evaluator raised {raised}"],
    )


@pytest.mark.parametrize("wrong", [unusable, too_large])
def test_an_error_that_ends_the_worker_lets_the_others_finish(proxy, google, wrong):
    with pytest.raises(Error, match=r"a mistake|refused the result"):
        serve(proxy, launch(proxy.client, max_programs=5), first_goes_wrong(wrong), workers=4)
    assert eventually(lambda: len(google.accepted) == 3)


def test_a_candidate_that_causes_each_outage_does_not_hold_the_run_up(proxy, google):
    machine = Machine(0)

    async def evaluate(program):
        machine.down |= program.name != "seed"
        return await machine.evaluate(program)

    serve(proxy, launch(proxy.client, max_programs=2), evaluate, notify=machine.repair)
    assert len(failures(google)) == 1
