"""What the page's routes share: the zone that a question is about, and what else it names."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from aiohttp import web

from berth.dashboard.index import Name
from berth.dashboard.series import STEP_SECONDS
from berth.dashboard.sources import Sources
from streams.observer.answers import View, number_in, refusal
from streams.observer.api import Api
from streams.observer.columns import Columns


class Section(ABC):
    """Some of the routes under /dashboard/ZONE/."""

    def __init__(self, api: Api, sources: Mapping[str, Sources]) -> None:
        self._api, self._sources = api, sources

    @abstractmethod
    def views(self) -> dict[str, View]:
        """By the last part of their paths."""

    def _of(self, request: web.Request) -> Sources:
        return self._sources[self._api.watch(request).name]

    def _columns(self, request: web.Request) -> Columns:
        return self._api.watch(request).windows.columns()


def text_in(request: web.Request, name: str) -> str:
    return request.query.get(name, "")


def page_in(request: web.Request, name: str = "page") -> int:
    return int(number_in(request, name, 1))


def name_in(request: web.Request) -> Name:
    return Name(text_in(request, "id"), text_in(request, "tenant"))


def minutes_in(request: web.Request) -> int:
    if (minutes := number_in(request, "minutes", 60)) not in STEP_SECONDS:
        raise refusal(web.HTTPBadRequest, f"minutes must be one of {list(STEP_SECONDS)}")
    return int(minutes)


def missing(what: str, name: Name | str) -> web.HTTPError:
    name, tenant = name if isinstance(name, Name) else (name, "")
    owner = f" of the tenant “{tenant}”" if tenant else ""
    return refusal(web.HTTPNotFound, f"the zone has no {what} “{name}”{owner}")
