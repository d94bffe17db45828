"""Draws finished tasks by server and time, as SVG. Hovering over a bar names its task."""

import colorsys
import math
import re
from collections.abc import Iterable
from html import escape
from typing import NamedTuple

from schemas.jobs import TaskCopy, TaskStatus

PLOT_WIDTH, LANE, GAP, MARGIN, LINE, LETTER = 900, 9, 6, 16, 16, 7
_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class _Bar(NamedTuple):
    start: float
    end: float
    task: TaskStatus
    copy: TaskCopy


def timeline_svg(tasks: Iterable[TaskStatus], origin: float) -> str:
    """Colours stand for stages if all tasks are of one job, and otherwise for jobs."""
    by_server: dict[str, list[_Bar]] = {}
    for task in tasks:
        if (copy := task.finished) and copy.started is not None and copy.ended is not None:
            bar = _Bar(max(copy.started - origin, 0), max(copy.ended - origin, 0), task, copy)
            by_server.setdefault(copy.server, []).append(bar)
    bars = sorted((bar for own in by_server.values() for bar in own), key=lambda bar: bar.start)
    one_job = len({bar.task.job for bar in bars}) == 1
    groups = dict.fromkeys(bar.task.stage if one_job else bar.task.job for bar in bars)
    colours = {group: _colour(number) for number, group in enumerate(groups)}
    left = 2 * MARGIN + LETTER * max(map(len, by_server), default=0)
    span = max((bar.end for bar in bars), default=0) or 1.0

    parts, y = [], MARGIN + LINE
    for server in sorted(by_server, key=_natural):
        lanes = _lanes(by_server[server])
        height = max(len(lanes) * LANE, LINE)
        parts.append(_box(left, y, PLOT_WIDTH, height, 'fill="#f3f4f6"'))
        parts.append(_text(MARGIN, y + 11, server))
        for number, lane in enumerate(lanes):
            for bar in lane:
                style = f'fill="{colours[bar.task.stage if one_job else bar.task.job]}"'
                style += ' fill-opacity="0.45"' * bar.copy.opportunistic
                style += ' stroke="black"' * bar.copy.duplicate
                x, width = bar.start / span * PLOT_WIDTH, (bar.end - bar.start) / span * PLOT_WIDTH
                title = f"{bar.task.job}: {bar.task.id}, {bar.start:.2f} to {bar.end:.2f} s"
                top = y + number * LANE
                parts.append(_box(left + x, top, max(width - 0.5, 1), LANE - 1, style, title))
        y += height + GAP
    for tick in _ticks(span):
        x = left + tick / span * PLOT_WIDTH
        parts.append(_box(x, MARGIN + LINE - 4, 0.5, y - MARGIN - LINE, 'fill-opacity="0.3"'))
        parts.append(_text(x, MARGIN + 8, f"{tick:g} s"))
    for group, colour in colours.items():
        y += LINE
        parts += [_box(left, y - 10, 10, 10, f'fill="{colour}"'), _text(left + LINE, y, group)]
    y += LINE + GAP
    parts.append(_text(left, y, "Pale: opportunistic. Outlined: a duplicate that finished first."))
    width, height = left + PLOT_WIDTH + 3 * MARGIN, y + MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11">\n'
        + "\n".join([_box(0, 0, width, height, 'fill="white"'), *parts, "</svg>\n"])
    )


def _lanes(bars: list[_Bar]) -> list[list[_Bar]]:
    lanes: list[list[_Bar]] = []
    for bar in sorted(bars, key=lambda bar: bar.start):
        lane = next((lane for lane in lanes if lane[-1].end <= bar.start + 1e-6), None)
        if lane is None:
            lanes.append([bar])
        else:
            lane.append(bar)
    return lanes


def _ticks(span: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(span / 10))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if span / (unit * factor) <= 10)
    return [step * number for number in range(int(span / step) + 1)]


def _colour(number: int) -> str:
    """Hues a golden angle apart, so that neighbours differ however many there are."""
    channels = colorsys.hls_to_rgb((0.58 + number * 0.382) % 1, 0.45, 0.65)
    return "#" + "".join(f"{round(channel * 255):02x}" for channel in channels)


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _box(x: float, y: float, width: float, height: float, style: str, title: str = "") -> str:
    shape = f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" {style}'
    return f"{shape}><title>{_plain(title)}</title></rect>" if title else f"{shape}/>"


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}">{_plain(text)}</text>'


def _plain(text: str) -> str:
    return escape(_NOT_XML.sub("\ufffd", text))
