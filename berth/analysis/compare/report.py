"""The comparison as a table, and as one HTML page that needs no other file."""

from collections import Counter
from collections.abc import Callable, Sequence
from html import escape

from berth.analysis.compare import charts
from berth.analysis.compare.meter import Result, Sample

_SIZES_SHOWN = 10
_UPSETS = ("moved", "restarted", "lost")
_UNITS = {"cpu": "cores", "memory": "memory (GiB)", "disk": "disk (GiB)", "gpu": "GPUs"}
_TIME_UNITS = ((86400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds"))
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif; }
body { max-width: 1180px; margin: 0 auto; padding: 0 20px 40px; }
h2 { font-size: 1.05rem; margin: 0; }
p { margin: 0.2em 0 0.6em; opacity: 0.75; overflow-wrap: anywhere; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 10px; text-align: right; border-bottom: 1px solid #8884; }
th:first-child { text-align: left; }
tbody th { white-space: nowrap; }
nav { position: sticky; top: 0; padding: 12px 0; background: Canvas; }
nav span { display: inline-block; margin-right: 20px; }
main { display: grid; gap: 28px 36px; }
main { grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)); }
.chart { width: 100%; }
.chart text { fill: currentColor; font-size: 12px; }
.grid { stroke: #8884; }
.line { fill: none; stroke-width: 1.6; stroke-linejoin: round; stroke-linecap: round; }
.line:hover { stroke-width: 3.5; }
"""


def table_of(results: Sequence[Result]) -> tuple[list[str], list[list[str]]]:
    resources = _resources(results)
    header = ["policy", "density", "mean machines", "most machines", "rejected", "preempted"]
    upsets = [name for name in _UPSETS if any(getattr(result, name) for result in results)]
    header += upsets
    header += [f"stranded {_UNITS.get(name, name)}" for name in resources]
    rows = [
        [
            result.policy,
            "" if result.packing_density is None else f"{result.packing_density:.4f}",
            f"{result.mean_machines_in_use:,.1f}",
            f"{result.most_machines_in_use:,}",
            f"{result.rejected:,}",
            f"{result.preempted:,}",
            *(f"{getattr(result, name):,}" for name in upsets),
            *(f"{result.mean_stranded.get(name, 0):,.1f}" for name in resources),
        ]
        for result in results
    ]
    return header, rows


def page_of(results: Sequence[Result], source: str) -> str:
    """`source` says in words what was played."""
    names = [f"{charts.swatch(n)} {escape(result.policy)}" for n, result in enumerate(results)]
    header, rows = table_of(results)
    head = "".join(f"<th>{escape(cell)}</th>" for cell in header)
    body = "".join(
        f"<tr><th>{name}</th>{''.join(f'<td>{cell}</td>' for cell in row[1:])}</tr>"
        for name, row in zip(names, rows, strict=True)
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Berth: policies compared</title>
<style>{_STYLE}</style>
<h1>Policies compared</h1>
<p>{escape(source)}. Density and stranded amounts are means over time.</p>
<div class="wide"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>
<nav>{"".join(f"<span>{name}</span>" for name in names)}</nav>
<main>{"".join(_sections(results))}</main>
</html>
"""


def _resources(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.mean_stranded))


def _sections(results: Sequence[Result]) -> list[str]:
    seconds = [sample.seconds for sample in results[0].samples]
    unit, unit_name = next((u for u in _TIME_UNITS if seconds[-1] >= 3 * u[0]), _TIME_UNITS[-1])
    times = [second / unit for second in seconds]

    def over_time(title: str, note: str, read: Callable[[Sample], float | None]) -> str:
        lines = [(result.policy, [*map(read, result.samples)]) for result in results]
        is_share = title == "Packing density"
        show = "{:.2f}".format if is_share else "{:,.10g}".format
        label = f"{unit_name} since the first VM"
        chart = charts.line_chart(title, times, label, lines, show, from_zero=not is_share)
        return _section(title, note, chart)

    def stranding(name: str) -> str:
        return over_time(
            f"Stranded {_UNITS.get(name, name)}",
            "Free on machines in use, but out of reach for the mix of VMs that runs.",
            lambda sample: sample.stranded.get(name, 0),
        )

    return [
        over_time(
            "Packing density",
            "Allocated cores over the cores of machines in use. Higher is better.",
            lambda sample: sample.packing_density,
        ),
        over_time(
            "Machines in use",
            "Machines that hold at least one VM.",
            lambda sample: sample.machines_in_use,
        ),
        *map(stranding, _resources(results)),
        _rejections(results),
    ]


def _rejections(results: Sequence[Result]) -> str:
    title = "Rejections by size"
    totals = sum((Counter(result.rejected_by_size) for result in results), Counter[str]())
    if not totals:
        return _section(title, "No policy rejected a VM.", "")
    sizes = [size for size, _ in totals.most_common(_SIZES_SHOWN)]
    has_others = len(totals) > len(sizes)
    bars = []
    for result in results:
        counts = [result.rejected_by_size.get(size, 0) for size in sizes]
        bars.append((result.policy, counts + [result.rejected - sum(counts)] * has_others))
    labels = [size.replace(" of memory", "") for size in sizes] + ["other sizes"] * has_others
    return _section(title, "VMs that were refused.", charts.bar_chart(title, labels, bars))


def _section(title: str, note: str, chart: str) -> str:
    return f"<section><h2>{escape(title)}</h2><p>{note}</p>{chart}</section>"
