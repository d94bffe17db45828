"""Says in words and a table why a task went where it did."""

from schemas.jobs import TaskCopy, TaskStatus


def explain(task: TaskStatus) -> str:
    copies = (task.finished,) if task.finished else task.copies
    lines = [
        f"Task {task.id} of {task.job}, stage {task.stage}: {task.dispatches} dispatched, "
        f"{task.failures} failed, {task.losses} lost with a server."
    ]
    for copy in copies:
        lines += ["", _headline(copy), *_table(copy)]
    if not copies:
        lines.append("No copy is in flight.")
    return "\n".join(lines)


def _headline(copy: TaskCopy) -> str:
    kind = "opportunistic" if copy.opportunistic else "regular"
    title = f"Copy {copy.number} ({kind}{', duplicate' if copy.duplicate else ''}) on {copy.server}"
    if copy.started is None:
        return f"{title} has not started."
    waited = f"{title} waited {max(copy.started - copy.sent, 0):.2f} s"
    if copy.ended is None:
        return f"{waited} and has not finished."
    return f"{waited} and ran {copy.ended - copy.started:.2f} s."


def _table(copy: TaskCopy) -> list[str]:
    width = max(len("server"), *(len(estimate.server) for estimate in copy.estimates))
    lines = [f"{'server':{width}}{'I':>10}{'W':>10}{'R':>10}{'E':>10}{'with risk':>11}"]
    for place, estimate in enumerate(copy.estimates):
        parts = (estimate.initialization, estimate.wait, estimate.run)
        cells = "".join(f"{seconds:10.2f}" for seconds in (*parts, sum(parts)))
        note = "runner-up" if place else "chosen"
        lines.append(f"{estimate.server:{width}}{cells}{estimate.cost:11.2f}  {note}")
    if len(copy.estimates) == 1:
        lines.append(
            "No other server was compared: it was drawn at random, or nothing else fitted."
        )
    return lines
