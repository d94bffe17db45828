"""`berth import`: public traces and other tools' exports as machines.csv and vms.csv."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from berth.cli.analysis.trace_output import force_option, out_option, save_trace
from berth.cli.common.output import say
from berth.files import InputError, parse_amount
from berth.files.machines import DEFAULT_ZONE
from berth.files.values import parse_percent
from berth.files.vms import DEFAULT_TENANT
from berth.importers import import_alibaba_gpu, import_azure_packing
from berth.importers.estate import FILES, Estate
from berth.importers.kubernetes import import_kubernetes
from berth.importers.rvtools import Choices, import_rvtools
from schemas.model import Resources
from schemas.validation import MAX_OVERCOMMIT_PERCENT, check_name
from streams.kafka.connection import check_zone_name

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_NAMED_OF_A_KIND = 3
_zone_option = click.option(
    "--zone", default=DEFAULT_ZONE, help="The zone of the machines, if the files are to name it."
)


@click.group("import")
def import_trace() -> None:
    """Convert an export of vSphere or Kubernetes, or a public trace, into Berth's files.

    \b
    Examples:
      berth import rvtools RVTools_export.xlsx --out vsphere
      berth import azure-packing packing_trace_zone_a_v1.sqlite --out azure
    """


@import_trace.command("azure-packing")
@click.argument("database", type=_FILE)
@out_option
@click.option("--kind", type=int, help="Keep only the VMs that this machineId can run.")
@click.option(
    "--spare",
    type=click.IntRange(0, 1000),
    default=10,
    show_default=True,
    help="Machines beyond peak demand, in percent.",
)
@force_option
def azure_packing(database: Path, out: Path, kind: int | None, spare: int, force: bool) -> None:
    """Convert the SQLite file of the Azure trace for packing (2020).

    Amounts become percentages of a machine. The trace lists no machines, so each kind of machine
    gets enough for its peak demand.

    \b
    Example:
      berth import azure-packing packing_trace_zone_a_v1.sqlite --out azure --kind 16
    """
    save_trace(lambda: import_azure_packing(database, kind, spare / 100), out, force)


@import_trace.command("alibaba-gpu")
@click.option("--nodes", required=True, type=_FILE, help="An openb_node_list CSV file.")
@click.option("--pods", required=True, type=_FILE, help="An openb_pod_list CSV file.")
@out_option
@force_option
def alibaba_gpu(nodes: Path, pods: Path, out: Path, force: bool) -> None:
    """Convert Alibaba's 2023 GPU trace.

    \b
    Example:
      berth import alibaba-gpu --nodes openb_node_list_all_node.csv \\
        --pods openb_pod_list_default.csv --out alibaba
    """
    save_trace(lambda: import_alibaba_gpu(nodes, pods), out, force)


@import_trace.command()
@click.argument("exports", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@out_option
@_zone_option
@click.option("--tenant", default=DEFAULT_TENANT, show_default=True, help="The owner of the VMs.")
@click.option(
    "--cpu-ratio",
    metavar="RATIO",
    show_default="what each cluster's fullest host needs",
    help="vCPUs for each core.",
)
@click.option("--memory-ratio", metavar="RATIO", default="1", show_default=True, help="Overcommit.")
@click.option("--reserve-memory", metavar="AMOUNT", default="0", help="What ESXi keeps, as in 8Gi.")
@click.option("--running-only", is_flag=True, help="Leave out powered-off and suspended VMs.")
@click.option("--across-clusters", is_flag=True, help="Let a VM run in any cluster.")
@force_option
def rvtools(
    exports: tuple[Path, ...],
    out: Path,
    zone: str,
    tenant: str,
    cpu_ratio: str | None,
    memory_ratio: str,
    reserve_memory: str,
    running_only: bool,
    across_clusters: bool,
    force: bool,
) -> None:
    """Convert vSphere's hosts and VMs for `berth adopt`, `shadow` and `compare`.

    EXPORTS are RVTools workbooks, folders of its CSV sheets, or the sheets vInfo and vHost.

    \b
    Examples:
      berth import rvtools RVTools_export.xlsx --out vsphere
      berth import rvtools RVTools_tabvInfo.csv RVTools_tabvHost.csv --out vsphere --cpu-ratio 4
    """
    check_name("--tenant", tenant)
    reserve = parse_amount("memory", reserve_memory)
    choices = Choices(
        tenant,
        None if cpu_ratio is None else _percent("--cpu-ratio", cpu_ratio),
        _percent("--memory-ratio", memory_ratio),
        Resources(memory_bytes=reserve) if reserve else None,
        running_only,
        across_clusters,
    )
    _save(lambda: import_rvtools(exports, choices), exports, out, zone, force)


@import_trace.command()
@click.argument(
    "listings",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
)
@out_option
@_zone_option
@click.option("--rack-label", metavar="KEY", default="", help="The label that names a node's rack.")
@click.option("--keep-daemonsets", is_flag=True, help="Make their pods VMs, and no reserve.")
@force_option
def kubernetes(
    listings: tuple[Path, ...],
    out: Path,
    zone: str,
    rack_label: str,
    keep_daemonsets: bool,
    force: bool,
) -> None:
    """Convert a cluster's nodes and pods for `berth adopt`, `shadow` and `compare`.

    LISTINGS are what `kubectl get nodes,pods -A -o json` prints, in one file or several; or -.

    \b
    Example:
      kubectl get nodes,pods -A -o json > cluster.json
      berth import kubernetes cluster.json --out cluster
    """
    paths = [Path("/dev/stdin") if str(path) == "-" else path for path in listings]
    _save(lambda: import_kubernetes(paths, rack_label, keep_daemonsets), paths, out, zone, force)


def _percent(option: str, text: str) -> int:
    if not 1 <= (percent := parse_percent(option, text)) <= MAX_OVERCOMMIT_PERCENT:
        raise ValueError(f"{option} must be from 0.01 to {MAX_OVERCOMMIT_PERCENT // 100}")
    return percent


def _save(
    read: Callable[[], Estate], sources: Sequence[Path], out: Path, zone: str, force: bool
) -> None:
    check_zone_name(zone)
    for file in (out / name for name in FILES if (out / name).exists()):
        if any(map(file.samefile, sources)):
            raise InputError(file, None, "is also to be written: give another folder as --out")
        if not force:
            raise InputError(file, None, "already exists: give --force to replace it")
    estate = read()
    estate.write(out, zone)
    counts = (
        f"{len(estate.machines):,} machines",
        f"{len(estate.vms):,} VMs",
        f"{len(estate.notes):,} notes",
    )
    for name, count in zip(FILES, counts, strict=True):
        say(f"{out / name}: {count}")
    for kind, heading in (("left_out", "Left out:"), ("note", "Note:")):
        subjects = defaultdict(list)
        for note in estate.notes:
            if note.kind == kind:
                subjects[note.text].append(note.subject)
        if subjects:
            say(heading)
        for text, names in subjects.items():
            some = ", ".join(names[:_NAMED_OF_A_KIND]) + ", ..." * (len(names) > _NAMED_OF_A_KIND)
            say(f"  {text}: {len(names):,} ({some})")
