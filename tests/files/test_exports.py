"""Files that other tools wrote: each is read right, or refused with what to write."""

import pytest

from berth.analysis.trace import load_trace
from berth.files import (
    InputError,
    read_machines,
    read_vm_types,
    read_vms,
    write_machines,
    write_vms,
)
from berth.files.quotas import read_quotas
from schemas.model import Machine, Resources
from schemas.units import GIB

HOSTS = "machine_id,cpu,memory_gib"
VMS = "vm_id,cpu,memory_gib"
HOST = {"default": [Machine("m", Resources(8000, 32 * GIB))]}


def refusal(read, path):
    with pytest.raises(InputError) as error:
        read(path)
    return error.value.cause


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("machine_id,# CPU,# Cores,memory_gib\nm,2,48,512", ["'# CPU', '# Cores'", "not sockets"]),
        ("machine_id,# CPU,memory_gib\nm,2,512", ["'# CPU'", "not sockets"]),
        ("machine_id,CPU,Cores,memory_gib\nm,2,48,512", ["'CPU' is 2 and 'Cores' is 48"]),
        (f"{HOSTS},Cores per socket\nm,2,512,24", ["'Cores per socket' is 24", "sockets"]),
        (f"{HOSTS},Logical Processors\nm,2,512,96", ["'Logical Processors' is 96"]),
        (f"{HOSTS},Sockets\nm,2,512,2", ["'Sockets' is 2"]),
        ("machine_id,CPU %,memory_gib\nm,37,512", ["lacks cpu", "'CPU %'"]),
        (f"{HOSTS}\nm,2.4 GHz,512", ["a number of cores"]),
        (f"{HOSTS}\nm,48000,512", ["millicores or MHz", "48000m"]),
        ("machine_id,cpu_milli,memory_gib\nm,48000,512", ["thousandths", "write m"]),
        ("machine_id,cpu,memory_mb\nm,8,32768", ["'memory_mb' is in MB", "by 1024"]),
        ("machine_id,cpu,MemoryTotalGB\nm,8,32", ["is in GB", "memory_gib"]),
        ("machine_id,cpu,RAM (KiB)\nm,8,1", ["is in KiB", "by 1048576"]),
        ("machine_id,cpu,# Memory\nm,8,32768", ["'# Memory' names no unit"]),
        (f"{HOSTS},disk_bytes\nm,8,32,1", ["'disk_bytes' is in bytes", "disk_gib"]),
        (f"{HOSTS},reserved_host_memory_mb\nm,8,32,512", ["in MB", "reserve_memory_gib"]),
        (f"{HOSTS},CPU overcommit %\nm,8,32,100", ["in percent"]),
        (f"{HOSTS}\na,8,32\nb,8,32\nc,48,515578", ["515578 MiB"]),
        (f"{HOSTS}\nm,2,7976400", ["7976400 KiB"]),
        (f"{HOSTS}\nm,8,34359738368", ["too large for GiB", "bytes"]),
        (f"{HOSTS}\n,cores,MB\nm,8,32", ["a row of units"]),
        (f"{HOSTS},Rack Name\nm,8,32,r", ["'Rack Name': did you mean 'rack'"]),
        ("Name,vCPUs,RAM\nm,8,32", ["lacks machine_id", "'Name'", "'vCPUs'", "'RAM'"]),
        ("Bestand\nRechner;Kerne;Speicher\nm;8;32", ["it has 'Rechner', 'Kerne', 'Speicher'"]),
        ("NAME   STATUS   AGE\nm      Ready    5d", ["no commas"]),
        ('{"items": [{"cpu": 8}]}', ["JSON"]),
        ('[\n["machine_id","cpu","memory_gib"],\n["m",8,32]]', ["JSON"]),
        ("apiVersion: v1\nitems:\n- metadata:\n    labels:\n      a: b", ["YAML"]),
        ("<!DOCTYPE html>\n<title>Sign in</title>", ["HTML"]),
        ('<Objs Version="1.1">\n<Obj/></Objs>', ["XML"]),
    ],
)
def test_hosts_in_doubt_are_refused_with_what_to_write(save, text, words):
    cause = refusal(read_machines, save(text))
    assert [word for word in words if word not in cause] == [], cause


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("# CPU,Cores per CPU,# Cores,Threads,Sockets", "2,4,8,16,2"),
        ("CPU %,GPU %,free_memory_gib,used_cpu,memory_mb,disk_type,Disks", "3,4,5,6,7,ssd,2"),
        ("Rank,Rack U,Track,Hardware,Data,Source: CMDB,gpu_model,tpu", "1,2,3,4,5,6,7,8"),
        ("Owner,Owner,Machine ID", "a,b,m"),
        ('"Asset\ntag"', "a"),
        ("Annotation", '"first\nred, green, blue, and black"'),
        ("user_data", "x" * 200_000),
        (",Owner", "7,a"),
        ("", "to be sold"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unrelated_column_does_not_stop_a_file_of_hosts(save, columns, cells):
    assert read_machines(save(f"{HOSTS},{columns}\nm,8,32,{cells}\n")) == HOST


def test_an_unrelated_column_does_not_stop_a_file_of_vms(save):
    others = "State,Status,Host,machine_ip,image_id,Factor,Season,card,Sockets,End of life"
    plain = read_vms(save(f"{VMS}\nv,2,4\n")).profiles
    assert read_vms(save(f"{VMS},{others}\nv,2,4{',2' * 10}\n")).profiles == plain


def test_a_table_with_ruled_lines_is_read(save):
    rule = "+------------+-----+------------+\n"
    text = f"{rule}| machine_id | cpu | memory_gib |\n{rule}| m | 8 | 32 |\n{rule}"
    assert read_machines(save(text)) == HOST


@pytest.mark.parametrize(
    ("read", "text", "words"),
    [
        (read_vms, f"{VMS},start,end\nv,1,1,45001.25,2958465", ["day number", "45001.25s"]),
        (read_vms, f"{VMS},start\nv,1,1,2023-03-16\nw,1,1,45002", ["start 45002", "day number"]),
        (read_vms, 'vm_id;cpu;memory_gib;end\nv;1;1;"45001,25"', ["end 45001,25", "day number"]),
        (read_vms, f"{VMS},start,end\nv,1,1,0,45001.25", ["end 45001.25", "day number"]),
        (read_vms, f"{VMS},start\nv,1,1,20230316", ["a date", "digits"]),
        (read_vms, f"{VMS},start\nv,1,1,1678924800000", ["milliseconds", "divide by 1000 "]),
        (read_vms, f"{VMS},end\nv,1,1,1678924800000000000", ["nanoseconds"]),
        (read_vms, f"{VMS},start_ms\nv,1,1,5", ["'start_ms' is in ms", "to seconds"]),
        (read_vms, f"{VMS},Lifetime (hours)\nv,1,1,5", ["in hours", "lifetime_seconds"]),
        (read_vms, f"{VMS},Start Time\nv,1,1,5", ["did you mean 'start'"]),
        (read_vms, f"{VMS}\nu,500m,512\nv,2,4096", ["4096 MiB"]),
        (read_vms, "VM,CPUs,Memory\nv,2,4096", ["'VM'", "'CPUs'", "'Memory'"]),
        (read_vms, f"{VMS},Group\nv,1,1,Finance", ["rename it"]),
        (read_vm_types, "vm_type,cpu,memory_gib\nm1.small,1,2048", ["2048 MiB"]),
        (read_quotas, "tenant,instances,cores\nt,10,20", ["'vms'", "'cpu'"]),
    ],
)
def test_times_and_sizes_in_doubt_are_refused_with_what_to_write(save, read, text, words):
    cause = refusal(read, save(text))
    assert [word for word in words if word not in cause] == [], cause


@pytest.mark.parametrize(
    "starts", [["45001.25s", "0"], ["45001", "0"], ["43200", "45000"], ["1678924800"]]
)
def test_seconds_are_not_taken_for_dates(save, tmp_path, starts):
    rows = "".join(f"v{at},1,1,{start}\n" for at, start in enumerate(starts))
    vms = read_vms(save(f"{VMS},start\n{rows}"))
    write_vms(tmp_path / "again.csv", vms)
    expected = [float(start.removesuffix("s")) for start in starts]
    assert read_vms(tmp_path / "again.csv").starts.tolist() == vms.starts.tolist() == expected


def test_a_change_is_in_day_numbers_only_beside_vms_that_have_dates(save):
    def load(start):
        vms = save(f"{VMS},start\nv,1,1,{start}", "vms.csv")
        changes = save("time,machine_id,change\n45001,m,drain", "changes.csv")
        return load_trace(save(f"{HOSTS}\nm,8,32"), vms, changes)

    assert load("0").changes[0].time == 45001
    assert "day number" in refusal(load, "2023-03-15")


def test_one_oversized_vm_is_left_for_the_zone_to_reject(save):
    assert len(read_vms(save(f"{VMS}\na,1,2\nb,1,65536\nc,4000,8\n"))) == 3


@pytest.mark.parametrize("size", ["2,65536 GiB", "4000 cores,8"])
def test_a_unit_settles_an_odd_size_and_is_written_again(save, tmp_path, size):
    fleet = read_machines(save(f"{HOSTS}\nm,{size}\n"))
    write_machines(tmp_path / "again.csv", fleet)
    assert read_machines(tmp_path / "again.csv") == fleet
