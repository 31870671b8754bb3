from . import boto
from .anymail import AnymailTransport
from .http import Exchange
from .types import Outcome


class AmazonSesTransport(AnymailTransport):
    def _connect(self, deadline: float) -> None:
        if self.backend.client:
            return
        given = self.backend.client_params
        self.backend.client_params = given | {"config": boto.without_retries(given["config"])}
        self.backend.open()
        boto.send_through(self.session, self.backend.client, given.get("verify"))

    def _read_error(self, exchange: Exchange, error: Exception) -> Outcome | None:
        return boto.read_error(exchange, error) or super()._read_error(exchange, error)
