"""A scripted imitation of Google's service, lean enough that its clients are the limit.

A candidate is the seed with a comment added. Each slot has its next one ready a set time after the
last was scored.
"""

import argparse
import asyncio
import itertools
import json
import random
import ssl
import statistics
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

Json = dict[str, Any]

ENGINE = "projects/123456789012/locations/global/collections/default_collection/engines/demo"
PRELOADED = f"{ENGINE}/sessions/1/alphaEvolveExperiments/1"
_CREATED = "2026-01-01T00:00:00Z"
_IDS = map(str, itertools.count(10**17))


def filler(size: int) -> str:
    """Returns Python code of about this many bytes."""
    return "".join(f"value_{n:05} = {n * 0.37:9.2f}\n" for n in range(size // 24))


@dataclass
class Experiment:
    resource: Json
    programs: dict[str, Json] = field(default_factory=dict)
    ready: list[float] = field(default_factory=list)  # When each slot's candidate is.
    scored: int = 0
    _listed: list[Json] = field(default_factory=list)

    def setting(self, *spellings: str) -> int:
        config = self.resource["config"]
        run = config.get("runSettings") or config["run_settings"]
        return next(int(run[each]) for each in spellings if each in run)

    def add(self, program: Json) -> Json:
        name = f"{self.resource['name']}/alphaEvolvePrograms/{next(_IDS)}"
        self.programs[name] = program = program | {"name": name, "createTime": _CREATED}
        self.resource.setdefault("initialAlphaEvolveProgram", name)
        self.scored += program["state"] == "COMPLETED"
        return program

    def newest_first(self) -> list[Json]:
        if len(self._listed) < len(self.programs):
            self._listed = [*reversed(self.programs.values())]
        return self._listed

    def view(self) -> Json:
        stats = {"candidatesCount": len(self.programs), "evaluatedCandidatesCount": self.scored}
        done = self.scored >= self.setting("maxPrograms", "max_programs")
        return self.resource | {"stats": stats} | ({"state": "COMPLETED"} if done else {})


class Service:
    def __init__(self, generation: float, round_trip: float) -> None:
        self._generation = generation
        self._round_trip = round_trip
        self._random = random.Random(1)
        self._experiments: dict[str, Experiment] = {}
        self._sessions: dict[str, Json] = {}
        self._calls: Counter[str] = Counter()
        self._waits: list[float] = []
        self._submitted_at: list[float] = []

    def preload(self, count: int, size: int) -> None:
        run = {"maxPrograms": count + 1000, "concurrency": 4}
        self.create_sessions(ENGINE, {"sessionId": "1"})
        config = {"title": "Preloaded", "runSettings": run}
        resource = {"name": PRELOADED, "config": config, "createTime": _CREATED}
        experiment = self._experiments[PRELOADED] = Experiment(resource)
        body = filler(size)
        parents: list[str] = []
        for n in range(count):
            text = f"# EVOLVE-BLOCK-START\nx = {n}\n# EVOLVE-BLOCK-END\n{body}"
            scores = [{"metric": "score", "score": self._random.gauss(n / count, 0.1)}]
            program = {
                "state": "COMPLETED",
                "parentPrograms": self._random.sample(parents[-50:], min(n, 1)),
                "content": {"files": [{"path": "initial_program.py", "content": text}]},
                "evaluation": {"scores": {"scores": scores}},
            }
            parents.append(experiment.add(program)["name"])
        self.start(PRELOADED, {})

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/stats":
            return web.json_response(self._stats())
        body = json.loads(await request.read() or "{}")
        await asyncio.sleep(self._round_trip / 2)
        name, _, verb = request.path.removeprefix("/v1alpha/").partition(":")
        action = verb or {"POST": "create", "GET": "get", "DELETE": "delete"}[request.method]
        parent, _, last = name.rpartition("/")
        if not verb and name.count("/") % 2 == 0:
            action, name = f"{'list' if action == 'get' else action}_{last}", parent
        self._calls[action] += 1
        try:
            response = web.json_response(getattr(self, action)(name, body | dict(request.query)))
        except KeyError:
            error = {"code": 404, "status": "NOT_FOUND", "message": "There is no such thing."}
            response = web.json_response({"error": error}, status=404)
        await asyncio.sleep(self._round_trip / 2)
        return response

    def get(self, name: str, _: Json) -> Json:
        if "/alphaEvolvePrograms/" in name:
            return self._experiments[name.rsplit("/", 2)[0]].programs[name]
        return self._sessions.get(name) or self._experiments[name].view()

    def delete(self, name: str, _: Json) -> Json:
        del self._experiments[name]
        return {}

    def create_sessions(self, engine: str, given: Json) -> Json:
        name = f"{engine}/sessions/{given.get('sessionId') or next(_IDS)}"
        return self._sessions.setdefault(name, {"name": name})

    def streamAssist(self, assistant: str, _: Json) -> list[Json]:
        session = self.create_sessions(assistant.rsplit("/", 2)[0], {})
        return [{"sessionInfo": {"session": session["name"]}}]

    def list_sessions(self, engine: str, _: Json) -> Json:
        return {"sessions": list(self._sessions.values())}

    def list_alphaEvolveExperiments(self, session: str, _: Json) -> Json:
        found = (
            e.view() for name, e in self._experiments.items() if name.startswith(f"{session}/")
        )
        return {"alphaEvolveExperiments": list(found)}

    def create_alphaEvolveExperiments(self, session: str, given: Json) -> Json:
        name = f"{session}/alphaEvolveExperiments/{next(_IDS)}"
        resource = given | {"name": name, "state": "CREATED", "createTime": _CREATED}
        return self._experiments.setdefault(name, Experiment(resource)).view()

    def create_alphaEvolvePrograms(self, name: str, given: Json) -> Json:
        return self._experiments[name].add(given | {"state": "COMPLETED"})

    def list_alphaEvolvePrograms(self, name: str, given: Json) -> Json:
        programs = self._experiments[name].newest_first()
        start = int(given.get("pageToken") or 0)
        end = start + min(int(given.get("pageSize") or 100), 100)
        more = {"nextPageToken": str(end)} if end < len(programs) else {}
        return {"alphaEvolvePrograms": programs[start:end]} | more

    def start(self, name: str, _: Json) -> Json:
        experiment = self._experiments[name]
        experiment.resource["state"] = "RUNNING"
        experiment.ready = [self._ready_time() for _ in range(experiment.setting("concurrency"))]
        return {"name": f"{name}/operations/1", "done": True}

    def acquirePrograms(self, name: str, given: Json) -> Json:
        experiment, now = self._experiments[name], time.monotonic()
        room = experiment.setting("maxPrograms", "max_programs") - len(experiment.programs)
        wanted = given.get("desiredProgramsCount") or given.get("desired_programs_count") or 1
        seed, programs = experiment.programs[experiment.resource["initialAlphaEvolveProgram"]], []
        for ready in sorted(each for each in experiment.ready if each <= now)[: min(wanted, room)]:
            experiment.ready.remove(ready)
            self._waits.append(now - ready)
            files = [f | {"content": f"{f['content']}# {now}\n"} for f in seed["content"]["files"]]
            child = {"state": "EVALUATING", "content": {"files": files}}
            child = experiment.add(child | {"parentPrograms": [seed["name"]]})
            programs.append(child | {"lockToken": next(_IDS)})
        return {"programs": programs} if programs else {}

    def submitProgramsEvaluations(self, name: str, given: Json) -> Json:
        experiment = self._experiments[name]
        (one,) = given.get("evaluationSubmissions") or given["evaluation_submissions"]
        experiment.programs[one["program"]] |= {
            "state": "COMPLETED",
            "evaluation": one["evaluation"],
        }
        experiment.scored += 1
        experiment.ready.append(self._ready_time())
        self._submitted_at.append(time.monotonic())
        return {}

    def _ready_time(self) -> float:
        return time.monotonic() + self._generation * self._random.uniform(0.5, 1.5)

    def _stats(self) -> Json:
        times = self._submitted_at
        return {
            "acquires": self._calls["acquirePrograms"],
            "lists": self._calls["list_alphaEvolvePrograms"],
            "scored": len(times),
            "rate": (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0,
            "wait": statistics.fmean(self._waits or [0]),
        }


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", type=json.loads)
    given = parser.parse_args().settings
    service, context = Service(given["generation"], given["round_trip"]), None
    if given["programs"]:
        service.preload(given["programs"], given["size"])
    if given["pem"]:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(given["pem"])
    runner = web.ServerRunner(web.Server(service.handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
