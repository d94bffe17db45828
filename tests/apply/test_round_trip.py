"""Whatever a client can put in a zone comes back from its files."""

import random

import pytest
from msgspec.structs import replace

from allocator.model.zone import Zone
from allocator.policy import PRESETS, preset_text
from berth.apply.exporting import write_zone
from berth.apply.normal import normal
from berth.apply.plan import Step
from schemas.model import Amount, Device, Machine, Needs, Quota, Resources, VmType
from schemas.settings import TYPES, Setting
from schemas.units import GIB
from tests.apply.support import carry_out, plan_for

PIECES = (
    *("a", "B", "7", "1.024", " ", ";", ",", "|", '"', "'", "=", "+", "-", "@", "#", ":", "\\"),
    *(
        "\n",
        "\r",
        "\t",
        "\0",
        "\x1a",
        "\x85",
        "\ufeff",
        "\u200b",
        "\xa0",
        "é",
        "e\u0301",
        "机",
        "🙂",
    ),
    *('["', '"]', "```", "Total", "N/A", "null", "tenant", "machine_id", "vm_type", "*"),
)
RESOURCES = ("fpga", "FPGA", "a:1", "x;=y", "größe", "vendor.com/nic", "two\nlines")


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice((1, 1, 2, 5))))


def maybe(rng, value, otherwise=""):
    return value if rng.random() < 0.5 else otherwise


def texts(rng):
    return tuple(text(rng) for _ in range(rng.choice((0, 0, 1, 3))))


def millis(rng):
    return rng.choice((0, 1, 1024, 4000, 64_000, 4_000_000, rng.randrange(200_000)))


def size_in_bytes(rng):
    return rng.choice((0, 1, GIB, 16 * GIB - 1, 20_000 * GIB, 10**12, rng.randrange(1 << 45)))


def custom(rng):
    return tuple(Amount(name, millis(rng) % 5000) for name in rng.sample(RESOURCES, 2))


def machine(rng, name, region):
    nodes = [
        Resources(
            millis(rng), size_in_bytes(rng), custom=maybe(rng, (Amount("huge_pages", n),), ())
        )
        for n in rng.sample(range(9000), rng.choice((1, 2, 3)))
    ]
    pages = Amount("huge_pages", sum(amount.millis for n in nodes for amount in n.custom))
    cpu, memory = sum(n.cpu_millis for n in nodes), sum(n.memory_bytes for n in nodes)
    gpu, others, nodes = rng.choice((0, 500, 2500, 8000)), custom(rng), maybe(rng, nodes, ())
    devices = [
        Device(amount.name, index, rng.randrange(-1, max(len(nodes), 1)), rng.random() < 0.3)
        for amount in (Amount("gpu", gpu), *others)
        for index in range(-(-amount.millis // 1000))
    ]
    reserve = Resources(cpu // 3, memory // 7, 0, gpu // 2, others[:1])
    return Machine(
        name,
        Resources(cpu, memory, size_in_bytes(rng), gpu, (*others, pages)),
        cluster := text(rng),
        maybe(rng, text(rng)),
        cluster[1:],
        region,
        rng.choice((0, 3, 2**31 - 1)),
        texts(rng),
        maybe(rng, text(rng)),
        rng.choice((None, Resources(), reserve)),
        *(maybe(rng, rng.randint(1, 10_000), 100) for _ in range(3)),
        texts(rng),
        rng.random() < 0.5,
        tuple(nodes),
        tuple(rng.sample(devices, rng.randint(0, len(devices)))),
        texts(rng),
    )


def vm_type(rng, name):
    gpu = rng.choice((0, 250, 2000))
    size = Resources(millis(rng), size_in_bytes(rng), size_in_bytes(rng) + 1, gpu, custom(rng))
    needs = Needs(
        *(texts(rng), texts(rng), rng.randrange(3), maybe(rng, text(rng)), maybe(rng, text(rng))),
        *(rng.randrange(3), rng.random() < 0.5, texts(rng), texts(rng)),
    )
    on_failure = rng.choice((None, "restart", "wait", "stay", "lose"))
    migratable = rng.choice((None, True, False))
    return VmType(name, size, rng.choice((None, Needs(), needs, needs)), on_failure, migratable)


def quota(rng, name):
    limits = rng.randrange(2000), millis(rng), size_in_bytes(rng), size_in_bytes(rng), millis(rng)
    full = Quota(name, *(maybe(rng, limit, None) for limit in limits), maybe(rng, custom(rng), ()))
    return rng.choice((full, full, Quota(name)))


def setting(rng, name):
    kind = TYPES[name]
    values = ["1", "8"] if kind is int else ["0", "1.024", "1e-7", repr(rng.random() * 1e9)]
    values = ["true", "false"] if kind in (bool, bool | None) else values
    return Setting(name, rng.choice(values + ["null"] * (kind in (bool | None, float | None))))


def random_zone(rng):
    def names():
        return sorted({text(rng) for _ in range(rng.choice((0, 1, 8, 8)))})

    region, policy = maybe(rng, text(rng)), preset_text(rng.choice(sorted(PRESETS)))
    steps = [
        *(Step("machine", name, None, machine(rng, name, region)) for name in names()),
        *(Step("type", name, None, vm_type(rng, name)) for name in names()),
        *(Step("quota", name, None, quota(rng, name)) for name in names()),
        *(Step("setting", name, None, setting(rng, name)) for name in TYPES),
        *maybe(
            rng,
            [Step("policy", "", None, f"request_id_seconds = {rng.randint(1, 9)} # é\r\n{policy}")],
            [],
        ),
    ]
    return carry_out(Zone("z"), steps)


def steps_to(folder, zone):
    return plan_for(folder, zone, prune=True).steps


def contents(zone):
    machines = {each.machine_id: each for each in zone.fleet.records.values()}
    tables = machines, zone.types, zone.quotas.records
    return (
        [{k: normal(v) for k, v in table.items()} for table in tables],
        zone.policy,
        zone.settings,
    )


@pytest.mark.parametrize("seed", range(60))
def test_a_zone_agrees_with_its_export_and_an_empty_zone_becomes_its_copy(seed, tmp_path):
    zone = random_zone(random.Random(seed))
    write_zone(zone, tmp_path)
    assert steps_to(tmp_path, zone) == []
    copy = carry_out(Zone("copy"), steps_to(tmp_path, Zone("copy")))
    assert contents(copy) == contents(zone)
    assert steps_to(tmp_path, copy) == []


@pytest.mark.parametrize(
    "change",
    [
        {"taints": ("t",)},
        {"rack": "r"},
        {"reserve": Resources(1)},
        {"cpu_overcommit_percent": 101},
        {"capacity": Resources(2000, 2 * GIB + 1)},
        {"numa_nodes": (Resources(1000, GIB),) * 2},
    ],
)
def test_a_change_after_the_export_shows_though_no_machine_had_a_value_there(change, tmp_path):
    plain = Machine("m", Resources(2000, 2 * GIB))
    write_zone(zone := carry_out(Zone("z"), [Step("machine", "m", None, plain)]), tmp_path)
    carry_out(zone, [Step("machine", "m", None, changed := replace(plain, **change))])
    assert steps_to(tmp_path, zone) == [Step("machine", "m", changed, plain)]
