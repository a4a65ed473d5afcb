"""Resource names. Every name is parsed and built here, and nowhere else.

A name is a `str`, so it goes into messages as it is. Making one checks it: no segment can hold a
slash, a query, a custom verb or `..`, so a valid name cannot steer a URL.
"""

import re
from typing import ClassVar, Self

from ae_grpc.errors import InvalidArgumentError

_ID = r"[A-Za-z0-9_-][A-Za-z0-9_.~-]{0,127}"
# Projects that belong to a domain look like `example.com:project`.
_PROJECT_ID = rf"(?:{_ID}:)?{_ID}"

DEFAULT_LOCATION = "global"
DEFAULT_COLLECTION = "default_collection"
DEFAULT_ENGINE = "alpha-evolve-experiment-engine"  # The one that Google's set-up guide makes.
LOCAL_PROJECT = "local"
ANY = "-"


def name_pattern(template: str) -> re.Pattern[str]:
    """Returns what matches the names of a template such as `projects/*/locations/*`."""
    pattern = template.replace("*", "{0}", 1).replace("*", "{1}")
    return re.compile(pattern.format(_PROJECT_ID, _ID))


class ResourceName(str):
    """A checked name. Each subclass extends the pattern of the resource that holds it."""

    __slots__ = ()
    template: ClassVar[str]
    _pattern: ClassVar[re.Pattern[str]]

    def __init_subclass__(cls) -> None:
        cls._pattern = name_pattern(cls.template)

    def __new__(cls, text: str) -> Self:
        if not cls._pattern.fullmatch(text):
            kind = cls.__name__.removesuffix("Name").lower()
            raise InvalidArgumentError(
                f"{text[:300]!r} is not a valid {kind} name. Expected {cls.template}, where each "
                "* is letters, digits and the marks _ - . ~"
            )
        return super().__new__(cls, text)

    @classmethod
    def fits(cls, text: str) -> bool:
        return bool(cls._pattern.fullmatch(text))

    @classmethod
    def within(cls, name: str) -> Self:
        """Returns the resource of this kind that holds `name`."""
        return cls("/".join(name.split("/")[: cls.template.count("/") + 1]))

    @classmethod
    def under(cls, parent: str, resource_id: str) -> Self:
        """Returns the name of `parent`'s child with this ID."""
        return cls(f"{parent}/{cls.template.split('/')[-2]}/{resource_id}")

    @property
    def id(self) -> str:
        return id_of(self)

    @property
    def location(self) -> str:
        return location_of(self)


class LocationName(ResourceName):
    template = "projects/*/locations/*"


class CollectionName(ResourceName):
    template = LocationName.template + "/collections/*"


class EngineName(ResourceName):
    template = CollectionName.template + "/engines/*"

    @classmethod
    def of(cls, project: str, location: str = "", engine: str = "", collection: str = "") -> Self:
        """Returns the name of an engine from its parts. One that is empty has its default."""
        place = f"projects/{project}/locations/{location or DEFAULT_LOCATION}"
        parent = f"{place}/collections/{collection or DEFAULT_COLLECTION}"
        return cls.under(parent, engine or DEFAULT_ENGINE)


class SessionName(ResourceName):
    template = EngineName.template + "/sessions/*"


class ExperimentName(ResourceName):
    template = SessionName.template + "/alphaEvolveExperiments/*"


class ProgramName(ResourceName):
    template = ExperimentName.template + "/alphaEvolvePrograms/*"


class OperationName(ResourceName):
    template = ExperimentName.template + "/operations/*"


class LaunchOperationName(ResourceName):
    """A launch begins before there is an experiment to hold its operation."""

    template = EngineName.template + "/operations/*"


def id_of(name: str) -> str:
    """Returns the last segment, of a name that need not have been checked."""
    return name.rpartition("/")[2]


def project_of(name: str) -> str:
    """Returns the project's ID or number, or "" if `name` is not under a project."""
    collection, _, rest = name.partition("/")
    return rest.partition("/")[0] if collection == "projects" else ""


def location_of(name: str) -> str:
    """Returns the location's ID, from a name that has been checked."""
    return name.split("/", 4)[3]


def experiment_of(name: str) -> str:
    """Returns the experiment that `name` is or lies within, or "" if it lies above them."""
    depth = ExperimentName.template.count("/") + 1
    segments = name.split("/", depth)
    return "/".join(segments[:depth]) if len(segments) >= depth else ""


def with_project(name: str, project: str) -> str:
    """Returns the same name under another spelling of its project."""
    return f"projects/{project}" + name.removeprefix(f"projects/{project_of(name)}")
