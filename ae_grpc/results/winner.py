"""Which program is a run's winner, by the verification that is stored with it."""

from ae_grpc import v1alpha as pb
from ae_grpc.results.lookup import nickname


def verification_of(summary: pb.ExperimentSummary) -> pb.Verification | None:
    """Returns None too if the search has since found a better program, which nobody has checked."""
    holds = summary.HasField("verification") and not summary.verification.outdated
    return summary.verification if holds else None


def leader_of(summary: pb.ExperimentSummary) -> str:
    """Returns the verified winner's name, or without one that of the search's best."""
    found = verification_of(summary)
    return found.program if found and found.confirmed else summary.best.program.name


def describe_winner(summary: pb.ExperimentSummary) -> str:
    """Says whether there is a verified winner. Returns "" if there is nothing to verify yet."""
    stored, best = summary.verification, summary.best.program.name
    if found := verification_of(summary):
        scores = f"{found.score:.7g} against the seed's {found.seed_score:.7g}"
        if not found.confirmed:
            return f"Fresh measurements show no gain: {nickname(found.program)} has {scores}."
        luck = f" The search ranked {nickname(best)} first." * (best != found.program)
        return f"{nickname(found.program)} is the verified winner, with {scores}.{luck}"
    if best in ("", summary.seed.program.name):
        return ""
    since = f" An earlier leader, {nickname(stored.program)}, was." if stored.confirmed else ""
    return f"{nickname(best)} is not verified.{since} `ae results verify` measures it again."
