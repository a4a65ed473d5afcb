"""What the caller may reach: the proxy's projects, and within them its token's bindings."""

from collections.abc import Callable
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api.labels import Labels, check_labels, has_labels, spell_labels
from ae_grpc.api.tokens import is_bound, spell_bindings
from ae_grpc.errors import NotFoundError, PermissionDeniedError
from ae_grpc.names import experiment_of
from ae_proxy.access.callers import own_token
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.upstream.projects import Projects


@dataclass
class Scope:
    """It decides from the store alone, so a refusal says nothing of what exists upstream."""

    _projects: Projects
    _experiments: ExperimentCache
    _tokens: Callable[[], dict[str, pb.Token]]

    def sees(self, name: str) -> bool:
        """For an entry of a list."""
        return self._projects.allows(name) and self._reaches(name, broad=False)

    def admit(self, name: str, *, broad: bool = False) -> str:
        """Returns the canonical form of a name that the caller gave, or refuses it.

        With `broad`, a name above the experiments, or none, needs only its project to be allowed.
        """
        canonical = name and self._projects.admit(name)
        if not self._reaches(canonical, broad=broad):
            experiment = experiment_of(canonical)
            if experiment and own_token().labels and not self._experiments.stored(experiment):
                # It may have been the caller's until it was deleted, and its labels went with it.
                raise NotFoundError(f"The proxy knows no experiment {experiment[:300]}.")
            raise out_of_scope(f"{name[:300]!r}" if name else "the proxy as a whole")
        return canonical

    def labels_for(self, asked: Labels, present: Labels | None = None) -> dict[str, str]:
        """Adds the labels that the caller's token is bound to, and refuses another team's."""
        own = own_token()
        unasked = {**(present or {}), **own.labels}
        if not has_labels(labels := {**unasked, **asked}, own.labels):
            raise out_of_scope("other values of its labels")
        check_labels(labels)
        for other in self._tokens().values() if is_bound(own) else ():
            newly = has_labels(labels, other.labels) and not has_labels(unasked, other.labels)
            if newly and _would_work_for_a_stranger(other, own):
                raise out_of_scope(f"{spell_labels(other.labels)}, which is another team's")
        return labels

    def _reaches(self, name: str, *, broad: bool) -> bool:
        if not is_bound(token := own_token()):
            return True
        if not name:
            return broad
        if token.projects and not self._projects.is_among(name, token.projects):
            return False
        if not (experiment := self._projects.canonical(experiment_of(name))):
            return broad or not (token.experiments or token.labels)
        if token.experiments and experiment not in map(self._projects.canonical, token.experiments):
            return False
        stored = self._experiments.stored(experiment)
        return has_labels(stored.labels if stored else {}, token.labels)


def check_may_create() -> None:
    """What a token that is bound to experiments made would be out of its own reach."""
    if own_token().experiments:
        raise out_of_scope("new sessions or experiments")


def _would_work_for_a_stranger(other: pb.Token, own: pb.Token) -> bool:
    """Whether `other` runs candidates, and no admin has put it behind the same fence as `own`."""
    shared = (
        other.projects or other.experiments or set(other.labels.items()) & {*own.labels.items()}
    )
    return other.role != pb.Role.ROLE_VIEWER and not shared


def out_of_scope(what: str) -> PermissionDeniedError:
    token = own_token()
    return PermissionDeniedError(
        f"The token {token.id} does not reach {what}. It is bound to {spell_bindings(token)}.",
        pb.ErrorReason.ERROR_REASON_OUT_OF_SCOPE,
    )
