"""What is replaced while the proxy runs: its certificate and Google's credentials."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ae_proxy.base.tasks import Supervisor
from ae_proxy.telemetry.metrics import Metrics

if TYPE_CHECKING:  # Both are slow to import, and often not needed.
    from ae_proxy.server.certificate import Certificate
    from ae_proxy.upstream.credentials import Authorizer


@dataclass
class Reloader:
    _certificate: "Certificate | None"
    _authorizer: "Authorizer | None"
    _supervisor: Supervisor
    _metrics: Metrics

    def start(self, *, watch_credentials: bool) -> None:
        """Follows the files from now on."""
        if certificate := self._certificate:
            self._supervisor.start("certificate", certificate.watch)
            self._metrics.gauge(
                "certificate_expiry_timestamp_seconds",
                "When the certificate in use runs out.",
                lambda: certificate.expiry,
            )
            self._metrics.gauge(
                "certificate_reload_failing",
                "1 while the certificate's files cannot be used.",
                lambda: bool(certificate.problem),
            )
        if self._authorizer and watch_credentials:
            self._supervisor.start("credentials", self._authorizer.watch)

    def reload(self) -> None:
        """Takes what the files hold now, even in place of credentials that still work."""
        if self._certificate:
            self._certificate.reload()
        if self._authorizer:
            self._supervisor.tasks.start(object(), self._authorizer.reload)
