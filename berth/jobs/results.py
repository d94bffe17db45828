"""The folder that `berth jobs simulate` writes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from berth.files import InputError, csv_writer
from berth.files.encoding import read_utf8
from berth.jobs.simulator import Outcome
from berth.jobs.timeline import timeline_svg
from berth.jobs.world import World
from schemas.jobs import TaskStatus

DETAILS = "tasks.jsonl"


def summary_of(outcome: Outcome, scheduler: str, world: World) -> dict[str, Any]:
    utilization = [part for _, part in outcome.utilization] or [0.0]
    return {
        "scheduler": scheduler,
        "tasks_finished": len(outcome.tasks),
        "mean_job_seconds": round(outcome.mean_job_seconds, 3),
        "duplicates": outcome.duplicates,
        "median_cpu_utilization": round(float(np.median(utilization)), 4),
        "p95_queue_seconds": round(float(np.percentile(outcome.queue_seconds or [0.0], 95)), 3),
        "job_seconds": {
            job.job: round((job.ended or 0.0) - job.submitted, 3) for job in outcome.jobs
        },
        "settings": asdict(world),
    }


def write_results(folder: Path, outcome: Outcome, summary: dict[str, Any]) -> None:
    with csv_writer(folder / "tasks.csv", ["job", "task", "machine_id", "start", "end"]) as write:
        for task in outcome.tasks:
            if (copy := task.finished) and copy.started is not None and copy.ended is not None:
                write(
                    (task.job, task.id, copy.server, round(copy.started, 6), round(copy.ended, 6))
                )
    (folder / DETAILS).write_bytes(msgspec.json.Encoder().encode_lines(outcome.tasks))
    (folder / "timeline.svg").write_text(timeline_svg(outcome.tasks, 0.0), encoding="utf-8")
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")


def read_tasks(folder: Path, job: str) -> list[TaskStatus]:
    try:
        tasks = msgspec.json.Decoder(TaskStatus).decode_lines(read_utf8(folder / DETAILS))
    except msgspec.DecodeError as error:
        raise InputError(folder / DETAILS, None, str(error)) from None
    return [task for task in tasks if task.job == job]
