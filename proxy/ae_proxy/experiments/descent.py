"""Lines of first parents, through an experiment and the runs that it went on from."""

from collections.abc import Iterable, Iterator

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import first_parent
from ae_grpc.api.scores import with_measurements
from ae_proxy.base.database import Connection
from ae_proxy.base.turns import in_turns
from ae_proxy.store import catalog, experiments
from ae_proxy.store.experiments import Experiment

_MAX_LINE = 1000  # Ancestors of one program that are handed on, besides the first seed.


class Descent:
    """It lasts for one call, and remembers the parents that it has read, since lines merge."""

    def __init__(self, db: Connection, experiment: Experiment) -> None:
        self._db = db
        self._experiment = experiment
        origin = experiments.origin_of(db, experiment.id) or pb.Origin()
        self._inherited = {each.program.name: each for each in origin.ancestors}
        self._parents = {name: first_parent(each.program) for name, each in self._inherited.items()}

    def names(self, name: str) -> Iterator[str]:
        """Yields a program and its first parents. It ends at one that is unknown, or in a cycle."""
        seen = {""}
        while name not in seen:
            seen.add(name)
            if name not in self._parents:
                if not (head := self._head(name)):
                    return
                self._parents[name] = first_parent(head)
            yield name
            name = self._parents[name]

    async def measured(self, names: Iterable[str]) -> list[pb.MeasuredProgram]:
        """Returns them with their scores, and without their source or insights."""
        line: list[pb.MeasuredProgram] = []
        async for name in in_turns(names):
            if inherited := self._inherited.get(name):
                line.append(pb.MeasuredProgram(program=inherited.program))
                line[-1].measurements.extend(inherited.measurements)
            elif head := self._head(name):
                line.append(with_measurements(head, self._experiment.scoring))
                line[-1].program.ClearField("evaluation")
        return line

    async def shortened_line(self, name: str) -> list[pb.MeasuredProgram]:
        """Of a long line it returns the newest, and joins those to the first seed."""
        names = [each async for each in in_turns(self.names(name))]
        line = await self.measured(names[:_MAX_LINE] + names[_MAX_LINE:][-1:])
        if len(names) > len(line) > 1:
            line[-2].program.parent_programs[:] = [line[-1].program.name]
        return line

    def _head(self, name: str) -> pb.AlphaEvolveProgram | None:
        is_ours = name.startswith(f"{self._experiment.name}/")
        return catalog.head_by_name(self._db, name) if is_ours else None
