import gzip
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.files import InputError, read_machines, read_vm_types, read_vms
from schemas.model import Machine, Resources
from schemas.units import GIB

HEADER = "machine_id,rack,cpu,memory_gib\n"
ROWS = "007,Süd,0.5,1024\nm2,Süd,48,1.75\n"
CLEAN = HEADER + ROWS
SEMICOLONS = CLEAN.replace(",", ";")
EXPECTED = [
    Machine("007", Resources(500, 1024 * GIB), rack="Süd"),
    Machine("m2", Resources(48_000, 7 * GIB // 4), rack="Süd"),
]
SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip under another name": gzip.compress(CLEAN.encode("utf-16")),
    "end-of-file mark": CLEAN + "\x1a",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "header case and spaces": "Machine ID, RACK ,CPU,Memory (GiB)\n" + ROWS,
    "padded cells": CLEAN.replace(",", "\u00a0, "),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n , , , \n"),
    "title": 'Our "fleet, by cpu\nExported,2025,,\n\n' + CLEAN,
    "comment": CLEAN + "# that is all\n",
    "joined files": CLEAN.replace("m2", "\ufeff" + HEADER + "m2"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "row numbers": "," + HEADER + "0,007,Süd,0.5,1024\n1,m2,Süd,48,1.75\n",
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("1.75", '"1,750"'),
    "thousands commas": CLEAN.replace("1024", '"1,024"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1024", "1.024"),
    "units": CLEAN.replace("0.5", "500m").replace("1024", "1Ti").replace("1.75", "1792 MiB"),
    "accent in two parts": CLEAN.replace("ü", "u\u0308", 1),
}
REFUSED = {
    "empty": ("", 1, "the file is empty"),
    "no header": (ROWS, 1, "there is no header"),
    "no rows": (HEADER, 1, "no machines"),
    "misspelt column": (CLEAN.replace("rack", "rakc"), 1, "'rakc': did you mean 'rack'"),
    "misspelt family": (CLEAN.replace("rack", "resorce:fpga"), 1, "'resource:fpga'"),
    "missing column": ("machine_id,cpu\nm1,4\n", 1, "lacks memory_gib"),
    "column twice": (CLEAN.replace("rack", "CPU"), 1, "cpu is given twice"),
    "header sorted down": ("a,r,1,1\n" + CLEAN, 1, "header is below, on line 2"),
    "bare decimal comma": (CLEAN.replace("1.75", "1,75"), 3, "5 cells.*needs quotes"),
    "cut short": (CLEAN + "m3,r,4", 4, "3 cells"),
    "cell with no column": (CLEAN.replace("\n", ",\n") + "m3,r,4,4,9\n", 4, "no name"),
    "open quote": (CLEAN.replace("1024", '"1024'), 2, "quote is not closed"),
    "doubtful comma": ("machine_id;cpu;memory_gib\nm;4;1,024\n", 2, "memory_gib.*ambiguous"),
    "doubtful point": ("machine_id;cpu;memory_gib\nm;4;1.024\n", 2, "ambiguous"),
    "no value": ("Title\n\n" + CLEAN.replace("48", "N/A"), 5, "cpu has no value"),
    "total": (CLEAN + "Total,,48.5,1025.75\n\n", 4, "looks like a total"),
    "id twice": (CLEAN + "007,r,1,1\n", 4, "also on line 2"),
    "after a cell of two lines": (CLEAN + 'a,"x\ny",1,1\nb,r,x,1\n', 6, "cpu must be a number"),
    "damaged utf-8": (CLEAN.encode() + b"m\xff,r,1,1\n", None, "only part of it is valid"),
    "utf-16 cut short": (CLEAN.encode("utf-16")[:-1], 3, "not valid UTF-16"),
    "nul": (CLEAN + "m\0,r,1,1\n", 4, "NUL"),
    "damaged gzip": (gzip.compress(CLEAN.encode())[:-9], None, "damaged or cut short"),
    "workbook": (b"PK\x03\x04...", None, "save it as CSV"),
}


@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_clean_result(save, form):
    assert read_machines(save(SAME[form])) == {"default": EXPECTED}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_bad_file_is_refused_with_file_line_and_cause(save, fault):
    content, line, cause = REFUSED[fault]
    path = save(content)
    with pytest.raises(InputError, match=cause) as error:
        read_machines(path)
    assert str(error.value).startswith(f"{path}, line {line}: " if line else f"{path}: ")


def test_only_a_file_that_needs_windows_1252_is_read_as_that(save, caplog):
    plain = HEADER + "".join(f"m{number},r,1,1\n" for number in range(100))
    for last, encoding in (("r", "ascii"), ("Ã€", "utf-8"), ("東京", "utf-8"), ("é", "cp1252")):
        assert not caplog.messages
        path = save(f"{plain}last,{last},1,1\n".encode(encoding))
        assert read_machines(path)["default"][-1].rack == last
    assert "Windows-1252" in caplog.text


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: cannot be read: No such file"):
        read_machines(tmp_path / "absent.csv")


def test_a_column_that_resembles_none_is_reported_and_skipped(save, caplog):
    machines = read_machines(save("machine_id,cpu,memory_gib,serial,notes\nm,1,1,X9,old\n"))
    assert machines == {"default": [Machine("m", Resources(1000, GIB))]}
    [warning] = caplog.messages
    assert "'serial' is ignored" in warning


def test_damage_raises_nothing_but_input_errors(save):
    pieces = [*',;"\n\r\t-.:#e9 \0\u00b2', "1,024", "1e999", "nan", "apart:", "9" * 5000]
    files = {
        read_machines: "machine_id,cpu,memory_gib,cpu_overcommit,hardware_generation\nm,1,2,3,4\n",
        read_vms: "vm_id,cpu,memory_gib,start,end,group,constraint\nv,1,2,3,4,g,apart:rack\n",
        read_vm_types: "vm_type,cpu,memory_gib\na,1,2\nb,3,4\n",
    }

    @given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from(pieces)), max_size=4))
    def survives(insertions):
        for read, text in files.items():
            for back, piece in insertions:
                text = text[:-back] + piece + text[-back:]
            with suppress(InputError):
                assert len(read(save(text))) <= len(text.splitlines())

    survives()
