"""Explanations come from `berth explain` in a child process, one at a time.

It rebuilds the zone and runs the engine, which must neither hold up the observer's checks nor take
their memory.
"""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from berth.client.connecting import environment_for
from streams.kafka.connection import Connection

MOST_WAITING = 4
_LONGEST_SECONDS = 300
_REMEMBERED = 256
_NICENESS = 10

Answer = dict[str, Any]


class Question(NamedTuple):
    zone: str
    tenant: str
    request_id: str
    machine_id: str
    sequence: int
    """Of the request's latest verdict, after which the answer may be another."""


class Explainer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._turn = asyncio.Lock()
        self._asked: dict[Question, asyncio.Task[Answer]] = {}

    def ask(self, question: Question) -> Answer:
        """Returns at once. The state is `working`, `busy`, `done` or `failed`."""
        if (task := self._asked.get(question)) is None:
            finished = [known for known, task in self._asked.items() if task.done()]
            if len(self._asked) - len(finished) >= MOST_WAITING:
                return {"state": "busy"}
            for known in finished[:-_REMEMBERED]:
                del self._asked[known]
            task = self._asked[question] = asyncio.create_task(self.answer(question))
        if not task.done():
            return {"state": "working"}
        if task.result()["state"] == "failed":
            del self._asked[question]  # so that it can be tried again
        return task.result()

    async def close(self) -> None:
        for task in self._asked.values():
            task.cancel()
        await asyncio.gather(*self._asked.values(), return_exceptions=True)

    def command(self, question: Question) -> list[str]:
        return [
            *(sys.executable, "-P", "-m", "berth", "explain", "--json"),
            f"--zone={question.zone}",
            f"--tenant={question.tenant}",
            f"--machine={question.machine_id}",
            *("--", question.request_id),
        ]

    async def answer(self, question: Question) -> Answer:
        try:
            async with self._turn, asyncio.timeout(_LONGEST_SECONDS):
                return {"state": "done", "explanation": await self._run(question)}
        except TimeoutError:
            cause = f"it took over {_LONGEST_SECONDS} s"
        except (OSError, ValueError) as error:
            cause = self._connection.redact(str(error))
        return {"state": "failed", "error": cause}

    async def _run(self, question: Question) -> object:
        child = await asyncio.create_subprocess_exec(
            *self.command(question),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=environment_for(self._connection),
        )
        try:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, child.pid, _NICENESS)
            with suppress(OSError):  # if memory runs out, Linux ends the child first
                Path(f"/proc/{child.pid}/oom_score_adj").write_text("1000")
            output, errors = await child.communicate()
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        if child.returncode:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise ChildProcessError(
                last_line.removeprefix("Error: ") or f"it ended with status {child.returncode}"
            )
        return msgspec.json.decode(output)
