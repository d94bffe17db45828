"""The options that describe a VM, for `berth vm`, `berth reservation` and `berth explain`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, get_args

import click
from msgspec.structs import replace

from berth.cli.common.hardware import hardware_options, take_hardware
from berth.cli.common.options import Command, Decorator, together
from berth.files import parse_amount, parse_seconds
from berth.files.cells import one_of
from berth.files.metadata import metadata_in
from schemas.hardware import HUGE_PAGES
from schemas.inputs import SPOT_PRIORITY
from schemas.metadata import pairs_of
from schemas.model import Group, GroupRule, Needs, OnFailure, Scope, Vm
from schemas.units import STANDARD, resources_of

VmMaker = Callable[[str], Vm]


def metadata_option(help_text: str) -> Decorator:
    """Passes `metadata`, as a dict."""
    return click.option(
        "--metadata", multiple=True, metavar="KEY=VALUE", callback=_metadata, help=help_text
    )


def _metadata(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    try:
        return metadata_in(texts)
    except ValueError as error:
        raise click.BadParameter(str(error), param=option) from None


amount_options = together(
    click.option("--cpu", help="Cores, such as 2 or 500m."),
    click.option("--memory", help="GiB, or with a unit, such as 512Mi."),
    click.option("--disk", help="GiB, or with a unit."),
    click.option("--gpu", help="Whole GPUs, or a share of one, such as 0.5."),
    click.option("--huge-pages", help="GiB, or with a unit. They count apart from --memory."),
    click.option(
        "--resource", "named", multiple=True, metavar="NAME=N", help="Any other resource."
    ),
)
type_option = click.option("--type", "vm_type", default="", help="A VM type, in place of a size.")
group_options = together(
    click.option(
        "--group",
        "groups",
        multiple=True,
        metavar="NAME=RULE:SCOPE",
        help="Join a group, such as web=apart:rack. Rules: apart, together, domains, spread.",
    ),
    click.option(
        "--prefer",
        "soft_groups",
        multiple=True,
        metavar="NAME=RULE:SCOPE",
        help="The same, if possible.",
    ),
    click.option("--fault-domain", default="", help="With the rule domains."),
    click.option("--max-skew", type=int, default=1, help="With the rule spread; 1 unless given."),
)
need_options = together(
    click.option(
        "--require", "requires", multiple=True, help="A label that the machine must have."
    ),
    click.option("--forbid", "forbids", multiple=True, help="A label that it must not have."),
    click.option("--min-generation", type=int, default=0, help="The oldest hardware that will do."),
    click.option("--image", default="", help="Prefer machines that have this image cached."),
    click.option("--pin", default="", metavar="MACHINE", help="Only this machine."),
    group_options,
)
_own_options = together(
    click.option(
        "--reservation",
        default="",
        metavar="NAME",
        help="Draw on this reservation, which gives it its size, needs and groups.",
    ),
    click.option("--lifetime", help="How long it is expected to run, such as 3600 or 2h."),
    click.option(
        "--on-failure",
        type=click.Choice(get_args(OnFailure)),
        show_default="its type's, or stay with a local disk and restart without",
        help="If its machine is fenced: place it again, waiting for room if need be (restart or "
        "wait), keep it for when the machine is back, or give it up.",
    ),
    click.option(
        "--migrate/--no-migrate",
        default=None,
        show_default="its type's, or only without a local disk",
        help="Whether a drain, a defragmentation or an operator may move it.",
    ),
    metadata_option("Text that goes with it, such as name=shop or network=dmz."),
    click.option("--requeue", is_flag=True, help="If it is evicted, it waits to be placed again."),
)


def take_amount_texts(arguments: dict[str, Any]) -> dict[str, str]:
    """Takes the values of `amount_options` out of a command's arguments."""
    texts = {
        name: text for name in (*STANDARD, HUGE_PAGES) if (text := arguments.pop(name)) is not None
    }
    for pair in arguments.pop("named"):
        name, equals, text = pair.rpartition("=")
        if not equals:
            raise ValueError(f"--resource takes NAME=N, not {pair!r}")
        texts[name] = text
    return texts


def take_amounts(arguments: dict[str, Any]) -> dict[str, int]:
    return {name: parse_amount(name, text) for name, text in take_amount_texts(arguments).items()}


def with_vm(command: Command) -> Command:
    """Adds the options that describe a new VM, and passes `make_vm`."""

    @functools.wraps(command)
    def with_maker(vm_type: str, **arguments: Any) -> Any:
        amounts = take_amounts(arguments)
        size = resources_of(amounts) if amounts else None
        rest = _take_rest(arguments)
        return command(make_vm=lambda vm_id: Vm(vm_id, size, vm_type, **rest), **arguments)

    options = amount_options, type_option, hardware_options, need_options, _own_options
    return together(*options)(with_maker)


def with_priority(command: Command) -> Command:
    """Adds --priority and --spot, and passes `priority`."""

    @functools.wraps(command)
    def with_one(priority: int | None, spot: bool, **arguments: Any) -> Any:
        if spot and priority is not None:
            raise click.UsageError("give --spot or --priority, not both")
        return command(priority=SPOT_PRIORITY if spot else priority or 0, **arguments)

    return together(
        click.option(
            "--priority",
            type=int,
            show_default="0",
            help="Orders waiters and failovers. It may evict spot VMs of a lower priority.",
        ),
        click.option(
            "--spot", is_flag=True, help=f"Priority {SPOT_PRIORITY}: it may be evicted for others."
        ),
    )(with_one)


def take_needs(arguments: dict[str, Any]) -> Needs | None:
    """Takes `hardware_options`, and `need_options` but for the groups."""
    needs = Needs(*map(arguments.pop, ("requires", "forbids", "min_generation", "image", "pin")))
    needs = replace(needs, **take_hardware(arguments))
    return None if needs == Needs() else needs


def _take_rest(arguments: dict[str, Any]) -> dict[str, Any]:
    lifetime = arguments.pop("lifetime")
    return {
        "needs": take_needs(arguments),
        "groups": take_groups(arguments),
        "lifetime_seconds": None if lifetime is None else parse_seconds("--lifetime", lifetime),
        "on_failure": arguments.pop("on_failure"),
        "migratable": arguments.pop("migrate"),
        "metadata": pairs_of(arguments.pop("metadata")),
        "requeue": arguments.pop("requeue"),
        "reservation": arguments.pop("reservation"),
    }


def take_groups(arguments: dict[str, Any]) -> tuple[Group, ...]:
    terms = arguments.pop("fault_domain"), arguments.pop("max_skew")
    hard, soft = arguments.pop("groups"), arguments.pop("soft_groups")
    return _groups(hard, True, *terms) + _groups(soft, False, *terms)


def _groups(
    texts: Sequence[str], hard: bool, fault_domain: str, max_skew: int
) -> tuple[Group, ...]:
    groups = []
    for text in texts:
        name, equals, constraint = text.rpartition("=")
        if not equals:
            raise ValueError(f"a group is written NAME=RULE:SCOPE, not {text!r}")
        rule_text, _, scope_text = constraint.partition(":")
        rule = one_of("a group's rule", rule_text, get_args(GroupRule))
        scope = one_of("a group's scope", scope_text or "machine", get_args(Scope))
        domain, skew = (
            fault_domain if rule == "domains" else "",
            max_skew if rule == "spread" else 1,
        )
        groups.append(Group(name, rule, scope, hard, domain, skew))
    return tuple(groups)
