"""Explains requests: at once if they wait or were rejected, and else in a child process.

That is `berth explain`, one at a time. It rebuilds the zone and runs the engine, which must neither
hold up the observer's checks nor take their memory.
"""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import KafkaException

from berth.client.connecting import environment_for
from schemas.explanations import Explanation
from schemas.zone_questions import AboutRequest
from streams.client.explanations import QuickExplanations
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError

MOST_WAITING = 4
"""For the child process."""
MOST_OPEN = 32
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
    vm_id: str = ""


class Explainer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._quick = QuickExplanations(connection)
        self._turn, self._waiting = asyncio.Lock(), 0
        self._asked: dict[Question, asyncio.Task[Answer]] = {}

    def ask(self, question: Question) -> Answer:
        """Returns at once. The state is `working`, `busy`, `done` or `failed`."""
        if (task := self._asked.get(question)) is None:
            finished = [known for known, task in self._asked.items() if task.done()]
            if len(self._asked) - len(finished) >= MOST_OPEN:
                return {"state": "busy"}
            for known in finished[:-_REMEMBERED]:
                del self._asked[known]
            task = self._asked[question] = asyncio.create_task(self.answer(question))
        if not task.done():
            return {"state": "working"}
        if task.result()["state"] != "done":
            del self._asked[question]  # so that it can be tried again
        return task.result()

    async def close(self) -> None:
        for task in self._asked.values():
            task.cancel()
        await asyncio.gather(*self._asked.values(), return_exceptions=True)
        await asyncio.to_thread(self._quick.close)

    def command(self, question: Question) -> list[str]:
        return [
            *(sys.executable, "-P", "-m", "berth", "explain", "--json"),
            f"--zone={question.zone}",
            f"--tenant={question.tenant}",
            f"--machine={question.machine_id}",
            f"--vm={question.vm_id}",
            *("--", question.request_id),
        ]

    async def answer(self, question: Question) -> Answer:
        try:
            found = await asyncio.to_thread(self.at_once, question)
        except (LookupError, ValueError, StreamError, KafkaException) as error:
            return {"state": "failed", "error": self._connection.redact(str(error))}
        if found:
            return {"state": "done", "explanation": msgspec.to_builtins(found)}
        return await self.from_a_child(question)

    def at_once(self, question: Question) -> Explanation | None:
        """It blocks."""
        zone, tenant, request_id, machine_id, _, vm_id = question
        return self._quick.find(zone, AboutRequest(tenant, request_id, machine_id, vm_id))

    async def from_a_child(self, question: Question) -> Answer:
        if self._waiting >= MOST_WAITING:
            return {"state": "busy"}
        self._waiting += 1
        try:
            async with self._turn, asyncio.timeout(_LONGEST_SECONDS):
                return {"state": "done", "explanation": await self._run(question)}
        except TimeoutError:
            cause = f"it took over {_LONGEST_SECONDS} s"
        except (OSError, ValueError) as error:
            cause = self._connection.redact(str(error))
        finally:
            self._waiting -= 1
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
