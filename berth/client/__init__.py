"""The Python client. `operations` says what to send; `blocking` and `asynchronous` wait for it."""

from berth.client.asynchronous import AsyncClient
from berth.client.blocking import Client

__all__ = ["AsyncClient", "Client"]
