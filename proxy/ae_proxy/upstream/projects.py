"""Projects: their two spellings, and which of them callers may name."""

from collections.abc import Iterable

from ae_grpc.errors import PermissionDeniedError
from ae_grpc.names import project_of, with_project
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.base.database import Database
from ae_proxy.store import experiments


class Projects:
    """Keeps one experiment from being cached under both its project's ID and its number."""

    def __init__(self, db: Database, allowed: frozenset[str]) -> None:
        self._db = db
        self._allowed = allowed
        self._numbers = experiments.project_numbers(db.read)

    async def learn(self, asked: str, answered: str) -> None:
        """Notes the number, if upstream answered for one name with another spelling of it."""
        project, number = project_of(asked), project_of(answered)
        if number.isdecimal() and not project.isdecimal() and project not in self._numbers:
            await self._db.run(experiments.save_project_number, project, number)
            self._numbers[project] = number

    def canonical(self, name: str) -> str:
        """Returns the name as upstream spells it, as far as that is known."""
        number = self._numbers and self._numbers.get(project_of(name))
        return with_project(name, number) if number else name

    def allows(self, name: str) -> bool:
        return not self._allowed or self.is_among(name, self._allowed)

    def is_among(self, name: str, projects: Iterable[str]) -> bool:
        """Whether `name` lies in one of these projects, however either is spelt."""
        return project_of(self.canonical(name)) in (self._numbers.get(e, e) for e in projects)

    def admit(self, name: str) -> str:
        """Returns the canonical form of a name that a caller gave, or refuses it."""
        if not self.allows(name):
            raise PermissionDeniedError(
                f"This proxy does not serve the project of {name[:300]!r}.",
                ErrorReason.ERROR_REASON_PROJECT_NOT_ALLOWED,
            )
        return self.canonical(name)
