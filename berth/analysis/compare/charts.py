"""Line and bar charts as inline SVG, which needs no script and no other file."""

import math
from collections.abc import Callable, Sequence
from html import escape

Format = Callable[[float], str]

WIDTH, HEIGHT = 560, 260
LEFT, RIGHT, TOP, BOTTOM = 56, 16, 12, 40
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888888")
_DASHES = ("none", "6 3", "2 2")
_BAR, _BAR_GAP = 9, 10
_LETTER, _LONGEST_LABEL = 7, 48


def stroke(series: int) -> str:
    """The attributes that tell one series from the others."""
    rounds, place = divmod(series, len(_COLOURS))
    return f'stroke="{_COLOURS[place]}" stroke-dasharray="{_DASHES[rounds % len(_DASHES)]}"'


def swatch(series: int) -> str:
    line = f'<path d="M0 5h22" stroke-width="4" {stroke(series)}/>'
    return f'<svg width="22" height="10" aria-hidden="true">{line}</svg>'


def ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range."""
    span = high - low if high - low > 1e-9 else max(abs(high), 1)
    power = 10 ** math.floor(math.log10(span / 5))
    step = next(power * n for n in (1, 2, 5, 10) if power * n * 6 >= span)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    first -= first == last and first > 0
    return [n * step for n in range(first, max(last, first + 1) + 1)]


def line_chart(
    title: str,
    xs: Sequence[float],
    x_label: str,
    lines: Sequence[tuple[str, Sequence[float | None]]],
    show: Format,
    from_zero: bool = True,
) -> str:
    """A value of None leaves a gap."""
    values = [y for _, ys in lines for y in ys if y is not None] or [0]
    y_ticks = ticks(0 if from_zero else min(values), max(values))
    x_end = max(xs, default=0) or 1

    def across(x: float) -> float:
        return LEFT + x / x_end * (WIDTH - LEFT - RIGHT)

    def up(y: float) -> float:
        share = (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0])
        return HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM)

    parts = [_text((LEFT + WIDTH - RIGHT) / 2, HEIGHT - 4, x_label, "middle")]
    for y in y_ticks:
        parts.append(f'<path class="grid" d="M{LEFT} {up(y):.1f}H{WIDTH - RIGHT}"/>')
        parts.append(_text(LEFT - 6, up(y) + 4, show(y), "end"))
    for x in ticks(0, x_end):
        if x <= x_end:
            parts.append(_text(across(x), HEIGHT - BOTTOM + 16, f"{x:g}", "middle"))
    for series, (name, ys) in reversed(list(enumerate(lines))):
        path, drawing = "", False
        for x, value in zip(xs, ys, strict=True):
            if value is not None:
                # The "h0" draws a dot where a value has no neighbours.
                point = f"{across(x):.1f} {up(value):.1f}"
                path += f"L{point}" if drawing else f"M{point}h0"
            drawing = value is not None
        tip = f"<title>{escape(name)}</title>"
        parts.append(f'<path class="line" d="{path}" {stroke(series)}>{tip}</path>')
    return _svg(title, HEIGHT, parts)


def bar_chart(title: str, labels: Sequence[str], bars: Sequence[tuple[str, Sequence[int]]]) -> str:
    """A group of bars for each label, with one bar for each series."""
    most = max(max(counts) for _, counts in bars) or 1
    labels = [_shortened(label) for label in labels]
    left = _LETTER * max(map(len, labels)) + 12
    group = len(bars) * (_BAR + 3) + _BAR_GAP
    parts = []
    for place, label in enumerate(labels):
        top = TOP + place * group
        parts.append(_text(left - 8, top + (group - _BAR_GAP) / 2, label, "end"))
        parts.append(f'<path class="grid" d="M0 {top + group - _BAR_GAP}H{WIDTH}"/>')
        for series, (name, counts) in enumerate(bars):
            if count := counts[place]:
                y = top + series * (_BAR + 3)
                length = max(count / most * (WIDTH - left - 64), 1)
                parts.append(
                    f'<path d="M{left} {y}h{length:.1f}" stroke-width="{_BAR}"'
                    f" {stroke(series)}><title>{escape(name)}</title></path>"
                )
                parts.append(_text(left + length + 4, y + 4, f"{count:,}", "start"))
    return _svg(title, TOP + len(labels) * group, parts)


def _shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(title: str, height: int, parts: list[str]) -> str:
    return (
        f'<svg class="chart" viewBox="0 0 {WIDTH} {height}" role="img"'
        f' aria-label="{escape(title)}">{"".join(parts)}</svg>'
    )
