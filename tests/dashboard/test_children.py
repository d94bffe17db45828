"""The processes around the dashboard: explanations, and those that `berth up` tends."""

import asyncio
import os
import subprocess
import sys

import pytest

from berth.dashboard import explainer
from berth.dashboard.explainer import MOST_WAITING, Explainer, Question
from berth.local.processes import Processes
from berth.local.supervisor import Supervisor
from schemas.explanations import Explanation
from streams.jobs.topics import create_job_topics
from streams.kafka.connection import Connection
from streams.kafka.topics import create_zone


class Scripted(Explainer):
    """Runs the request's id as Python."""

    def at_once(self, question):
        return Explanation("rejected") if question.request_id == "kept" else None

    def command(self, question):
        return [sys.executable, "-S", "-c", question.request_id]


def question(code, number=0):
    return Question("z", "t", code, "", number)


async def settled(asked, what):
    while (answer := asked.ask(what))["state"] == "working":
        await asyncio.sleep(0.01)
    return answer


def test_children_run_one_at_a_time_hold_up_no_quick_answer_and_end_with_the_observer(tmp_path):
    code = f"import os, time; open(f'{tmp_path}/{{os.getpid()}}', 'w'); time.sleep(90)"

    async def crowd():
        asked = Scripted(Connection())
        crowded = [question(code, n) for n in range(MOST_WAITING + 1)]
        for each in crowded:
            asked.ask(each)
        while not list(tmp_path.iterdir()):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        states = sorted(asked.ask(each)["state"] for each in crowded)
        assert (await settled(asked, question("kept")))["explanation"]["outcome"] == "rejected"
        await asked.close()
        return states

    assert asyncio.run(crowd()) == ["busy"] + ["working"] * MOST_WAITING
    (started,) = tmp_path.iterdir()
    with pytest.raises(ProcessLookupError):
        os.kill(int(started.name), 0)


def test_an_answer_is_remembered_and_a_failure_is_told_and_is_not(monkeypatch):
    async def ask():
        asked, fails = Scripted(Connection()), question("raise SystemExit('Error: trimmed')")
        done = await settled(asked, question("print([1])"))
        assert done == asked.ask(question("print([1])")) == {"state": "done", "explanation": [1]}
        assert await settled(asked, fails) == {"state": "failed", "error": "trimmed"}
        assert asked.ask(fails) == {"state": "working"}
        assert "null byte" in (await settled(asked, question("\0")))["error"]
        monkeypatch.setattr(explainer, "_LONGEST_SECONDS", 0.1)
        assert "took over" in (await settled(asked, question("while 1: pass")))["error"]

    asyncio.run(ask())


class Idle(Processes):
    def _spawn(self, name, arguments):
        return subprocess.Popen([sys.executable, "-S", "-c", "input()", *arguments], stdin=-1)


@pytest.mark.kafka
def test_companions_follow_the_zones_and_start_again_after_a_failure(
    kafka, prefix, tmp_path, monkeypatch
):
    connection = Connection(kafka.bootstrap, prefix)
    with Idle(connection, tmp_path) as processes:
        supervisor = Supervisor(processes, 1234)

        def zones_served():
            supervisor.tend()
            return {
                name: [word[7:] for word in child.args if word.startswith("--zone=")]
                for name, child in processes.children.items()
            }

        create_zone(connection, "a", 1)
        assert zones_served() == {"observer": ["a"]}
        create_zone(connection, "b", 1)
        create_job_topics(connection, "b", 1)
        assert zones_served() == {"observer": ["a", "b"], "job-scheduler-b": ["b"]}
        processes.children["observer"].kill()
        processes.children["observer"].wait()
        assert zones_served() == {"job-scheduler-b": ["b"]}
        monkeypatch.setattr("berth.local.supervisor._RETRY_SECONDS", 0)
        assert zones_served()["observer"] == ["a", "b"]
