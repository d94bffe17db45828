"""What the page asks about things by name: their states, their histories, and why."""

import asyncio
import time
from collections.abc import Mapping
from itertools import islice, takewhile
from typing import Any

from aiohttp import web

from berth.dashboard import fleet, heat, standing
from berth.dashboard.explainer import Explainer, Question
from berth.dashboard.index import MACHINE, REJECTION, REQUEST, VM, Index, Name
from berth.dashboard.questions import Section, minutes_in, missing, name_in, page_in, text_in
from berth.dashboard.series import starts_in
from berth.dashboard.sources import Sources
from berth.dashboard.vms import row_of
from streams.audit.hosts import VmKey
from streams.observer.answers import View, refusal
from streams.observer.api import Api

_KINDS = {"vm": VM, "request": REQUEST, "machine": MACHINE, "rejection": REJECTION}
_FOUND, _HISTORY = 20, 50
_LONGEST_POSITION = 24
_SMALL_ZONE = 10_000
"""Explaining a placement rebuilds the zone, so in a larger one that waits to be asked."""
_LOOKS, _LOOK_SECONDS = 25, 0.02
"""Other explanations are quick, and worth waiting for."""


class Lookups(Section):
    def __init__(self, api: Api, sources: Mapping[str, Sources], explainer: Explainer) -> None:
        super().__init__(api, sources)
        self._explainer = explainer

    def views(self) -> dict[str, View]:
        return {
            "search": self._search,
            "vm": self._vm,
            "request": self._request,
            "history": self._history,
            "explanation": self._explanation,
        }

    async def _search(self, request: web.Request) -> object:
        """By the start of a name or of a value in a VM's metadata, or by TENANT/NAME."""
        index, columns = self._of(request).index, self._columns(request)
        if not (text := text_in(request, "q")):
            raise refusal(web.HTTPBadRequest, "give the start of a name")
        vms, requests, machines = (_names(index, kind, text) for kind in (VM, REQUEST, MACHINE))
        found = {
            "place": fleet.places_named(columns, text, _FOUND + 1),
            "machine": [fleet.machine_row(columns, name) for name, _ in machines],
            "request": [row for name in requests if (row := standing.answer_to(index, name))],
            "vm": await self._states(request, [(tenant, vm_id) for vm_id, tenant in vms]),
        }
        return {
            kind: {"rows": rows[:_FOUND], "more": len(rows) > _FOUND}
            for kind, rows in found.items()
        }

    async def _vm(self, request: web.Request) -> object:
        sources, name = self._of(request), name_in(request)
        index, key = sources.index, (name.tenant, name.name)
        view, waiter = await sources.vms.read(
            self._sequence(request), lambda vms: (vms.show(*key), vms.waiter_of(*key))
        )
        vm = row_of(view) if view else standing.ended(index, {"tenant": key[0], "vm_id": key[1]})
        if not (view or index.history(VM, name, 1)):
            raise missing("VM", name)
        zone = self._api.watch(request).zone
        host, note = zone.hosts.get(vm.get("machine_id", "")), zone.stranded.get(key)
        # One with no machine is explained by the request that waits for it.
        create = standing.answer_to(index, Name(waiter or vm.get("request_id", ""), name.tenant))
        return vm | {
            "machine_state": host and host.state,
            "reservation": change.vm.reservation if (change := zone.vms.get(key)) else "",
            "deadline": note and note.deadline,
            "event": index.row_at(VM, name, vm["sequence"]) if "sequence" in vm else None,
            "explained_by": create["request_id"] if create and create["op"] == "create" else None,
        }

    async def _request(self, request: web.Request) -> object:
        index, name = self._of(request).index, name_in(request)
        if (answer := standing.answer_to(index, name)) is None:
            raise missing("request", name)
        keys, paging = heat.paged(standing.vms_named_by(index, name), page_in(request), fleet.ROWS)
        return {"answer": answer, "vms": paging | {"rows": await self._states(request, [*keys])}}

    def _history(self, request: web.Request) -> object:
        kind, before = _KINDS.get(text_in(request, "kind")), text_in(request, "before")
        if kind is None:
            raise refusal(web.HTTPBadRequest, f"kind must be one of {', '.join(_KINDS)}")
        if before and not (before.isdecimal() and len(before) <= _LONGEST_POSITION and int(before)):
            raise refusal(web.HTTPBadRequest, "before must be the position of a row")
        index = self._of(request).index
        rows = index.history(kind, name_in(request), _HISTORY + 1, int(before) if before else None)
        if "minutes" in request.query:
            since = starts_in(minutes_in(request), time.time())[0]
            rows = list(takewhile(lambda row: row["time"].timestamp() >= since, rows))
        return {"rows": rows[:_HISTORY], "more": len(rows) > _HISTORY}

    async def _explanation(self, request: web.Request) -> object:
        """Only a placed request has an answer for each VM. Any other has the one that failed."""
        name, watch = name_in(request), self._api.watch(request)
        if (answer := standing.answer_to(self._of(request).index, name)) is None:
            raise missing("request", name)
        machine_id, is_placed = text_in(request, "machine"), answer["outcome"] == "placed"
        is_asked = machine_id or "explain" in request.query
        if is_placed and len(watch.zone.hosts) > _SMALL_ZONE and not is_asked:
            return {"state": "unasked"}
        vm_id = text_in(request, "vm") if is_placed else ""
        question = Question(
            watch.name, name.tenant, name.name, machine_id, answer["sequence"], vm_id
        )
        found = self._explainer.ask(question)
        for _ in range(0 if is_placed else _LOOKS):
            if found["state"] == "working":
                await asyncio.sleep(_LOOK_SECONDS)
                found = self._explainer.ask(question)
        return found | {"outcome": answer["outcome"]}

    async def _states(self, request: web.Request, keys: list[VmKey]) -> list[dict[str, Any]]:
        index, vms = self._of(request).index, self._of(request).vms
        shown = await vms.shown(self._sequence(request), keys)
        return [standing.ended(index, vm) for vm in shown] if vms.is_ready else shown

    def _sequence(self, request: web.Request) -> int:
        span = self._of(request).index.span
        return span.end.sequence if span else 0


def _names(index: Index, kind: bytes, text: str) -> list[Name]:
    splits = [(text[at + 1 :], text[:at]) for at, letter in enumerate(text) if letter == "/"]
    names = [name for split in splits[:_FOUND] for name in index.names(kind, *split)]
    names += islice(index.names(kind, text), _FOUND + 1)
    if kind == VM:
        names += islice(index.vms_with(text), 8 * _FOUND)
    return list(dict.fromkeys(names))[: _FOUND + 1]
