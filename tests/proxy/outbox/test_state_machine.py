"""Leases and the outbox against a simple model, one step at a time, on a clock of the test's."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from ae_grpc import errors, scores_of
from ae_grpc import v1alpha as pb
from ae_grpc.api.generation import Generation
from ae_proxy.access.callers import Identity, identity
from ae_proxy.base.tasks import Supervisor
from ae_proxy.engine.local import LocalEngine
from ae_proxy.leases.ledger import Terms
from ae_proxy.services.proxy import Proxy
from ae_proxy.store import candidates, submissions
from tests.support import loop, samples
from tests.support.proxies import ENGINE, QUICK
from tests.support.samples import DELIVERED, PENALTY, PENDING, REJECTED

LEASE_SECONDS = 30


@dataclass
class Candidate:
    """What the promises say must be true of one candidate."""

    token: str | None = None
    expiry: float = 0
    deaths: int = 0
    lock_is_good: bool = True
    result: float | None = None
    upstream: float | None = None
    state: int | None = None


class Unreliable:
    """The engine, with submits that can be refused or have their replies lost."""

    def __init__(self, engine):
        self.engine, self.weather, self.name = engine, "fair", "test"
        self.release_locks, self.default_engine = engine.release_locks, engine.default_engine

    async def call(self, request, response_type, on_next=None):
        submit = isinstance(request, pb.SubmitProgramsEvaluationsRequest)
        if submit and self.weather == "refused":
            raise errors.ResourceExhaustedError("Quota exceeded.")
        response = await self.engine.call(request, response_type)
        if submit and self.weather == "reply lost":
            raise errors.UnavailableError("Connection reset.")
        return response


class LeasesAndOutbox(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.now = self.engine_now = 1e9
        self.model, self.leases = {}, []
        engine = LocalEngine(
            Path(self.folder.name, "engine.db"),
            Generation(seed=1),
            Supervisor(),
            clock=lambda: self.engine_now,
        )
        self.upstream = Unreliable(engine)
        self.open()
        request = pb.LaunchExperimentRequest(
            parent=ENGINE,
            config=samples.config(1000, 2),
            seed=samples.SEED,
            seed_evaluation=samples.score(0),
        )
        self.experiment = self.proxy.experiments.stored(loop.run(self.launch(request)).experiment)
        self.acquire()

    async def launch(self, request):
        identity.set(Identity(self.proxy.tokens.admin))
        return await self.proxy.launches.launch(request)

    def open(self):
        self.proxy = Proxy(
            Path(self.folder.name, "proxy.db"), self.upstream, Supervisor(), QUICK, lambda: self.now
        )
        loop.run(self.proxy.recover())

    def teardown(self):
        self.acquire()
        self.deliver("fair")
        self.deliver("fair")
        assert all(each.state != PENDING for each in self.model.values())
        loop.run(self.proxy.close())
        loop.run(self.upstream.engine.close())
        self.folder.cleanup()

    @rule()
    def acquire(self):
        request = pb.AcquireProgramsRequest(parent=self.experiment.name, desired_programs_count=2)
        programs = loop.run(self.upstream.call(request, pb.AcquireProgramsResponse)).programs
        loop.run(self.proxy.ledger.admit(self.experiment, programs))
        for program in programs:
            self.model.setdefault(program.name, Candidate()).lock_is_good = True

    @rule()
    def lease(self):
        free = [name for name, each in self.model.items() if each.result is None and not each.token]
        granted = loop.run(self.proxy.ledger.grant(self.experiment, Terms(1, LEASE_SECONDS)))
        assert [each.name for each in granted] == free[:1]
        for program in granted:
            self.model[program.name].token = program.lock_token
            self.model[program.name].expiry = self.now + LEASE_SECONDS
            self.leases.append(program)

    def any_lease(self, age):
        program = self.leases[-1 - age % len(self.leases)]
        return program, self.model[program.name]

    @precondition(lambda self: self.leases)
    @rule(age=st.integers(0, 5))
    def renew(self, age):
        program, candidate = self.any_lease(age)
        renewal = loop.spawn(self.proxy.ledger.renew(program.name, program.lock_token, None))
        if candidate.token == program.lock_token:
            assert renewal.result() == self.now + LEASE_SECONDS
            candidate.expiry = renewal.result()
        else:
            assert isinstance(renewal.exception(), errors.FailedPreconditionError)

    @precondition(lambda self: self.leases)
    @rule(age=st.integers(0, 5))
    def release(self, age):
        program, candidate = self.any_lease(age)
        loop.run(self.proxy.ledger.release(program.name, program.lock_token))
        if candidate.token == program.lock_token:
            candidate.token = None

    @precondition(lambda self: self.leases)
    @rule(age=st.integers(0, 5), value=st.sampled_from([1.0, 2.0]))
    def record(self, age, value):
        program, candidate = self.any_lease(age)
        results = [samples.result(program, samples.score(value))]
        (receipt,) = loop.run(self.proxy.intake.record(self.experiment, results, measured=True))
        if candidate.result is None or (candidate.result, candidate.state) == (PENALTY, PENDING):
            candidate.result, candidate.token, candidate.state = value, None, PENDING
        assert (receipt.outcome == receipt.OUTCOME_STORED) == (candidate.result == value)

    @rule(seconds=st.sampled_from([20, 40]))
    def time_passes(self, seconds):
        self.now += seconds
        loop.run(self.proxy.ledger.expire(self.now))
        for each in self.model.values():
            if each.token and each.expiry <= self.now:
                each.token, each.deaths = None, each.deaths + 1
                if each.deaths == 3:
                    each.result, each.state = PENALTY, PENDING

    @rule(times=st.integers(1, 3))
    def workers_die(self, times):
        for _ in range(times):
            self.lease()
            self.time_passes(40)

    @precondition(lambda self: self.engine_now < 1e9 + 3 * 1801)  # Short of the idle timeout.
    @rule()
    def upstream_locks_run_out(self):
        self.engine_now += 1801
        for each in self.model.values():
            each.lock_is_good = False

    @rule(weather=st.sampled_from(["fair", "refused", "reply lost"]))
    def deliver(self, weather):
        self.now += 1
        self.upstream.weather = weather
        loop.run(self.proxy.courier.flush())
        for each in self.model.values():
            if each.state == PENDING and each.upstream is not None:
                each.state = DELIVERED if each.upstream == each.result else REJECTED
            elif each.state == PENDING and each.lock_is_good and weather != "refused":
                each.upstream = each.result
                each.state = DELIVERED if weather == "fair" else PENDING

    @rule()
    def restart(self):
        loop.run(self.proxy.close())
        self.now += 1000
        self.open()
        for each in self.model.values():
            each.expiry = self.now + LEASE_SECONDS

    @invariant()
    def the_proxy_and_upstream_agree_with_the_model(self):
        db, model = self.proxy.db.read, self.model.items()
        held = {name: candidates.held(db, name, each.token) for name, each in model if each.token}
        assert {name: (lease.expiry, lease.deaths) for name, lease in held.items()} == {
            name: (each.expiry, each.deaths) for name, each in model if each.token
        }
        assert candidates.count(db, free=False) == len(held)
        stored, _ = submissions.page(db, pb.ListSubmissionsRequest(), 0, 0)
        assert {
            each.program: (each.state, scores_of(each.evaluation)["fitness"]) for each in stored
        } == {name: (each.state, each.result) for name, each in model if each.state}
        for name, each in model:
            request = pb.GetAlphaEvolveProgramRequest(name=name)
            program = loop.run(self.upstream.call(request, pb.AlphaEvolveProgram))
            assert scores_of(program.evaluation).get("fitness") == each.upstream


TestLeasesAndOutbox = LeasesAndOutbox.TestCase
TestLeasesAndOutbox.settings = settings(max_examples=80, stateful_step_count=40)
