"""Finds the sheets in what the user gave: workbooks, folders and CSV files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from berth.files import InputError
from berth.files.encoding import lines_of, read_utf8
from berth.files.header_line import MAX_LINES_ABOVE_HEADER
from berth.files.table import Table
from berth.importers.rvtools.columns import HOSTS, SHEETS, VMS, Sheet
from berth.importers.rvtools.workbook import read_workbook


@dataclass
class Export:
    path: Path
    name: str
    """Stands for the vCenter where no column names one."""
    tables: dict[Sheet, list[Table]] = field(default_factory=lambda: {s: [] for s in SHEETS})

    def add(self, sheet: Sheet, where: Path | str, utf8: bytes | None = None) -> None:
        self.tables[sheet].append(Table(where, sheet, utf8))

    def has(self, sheet: Sheet, column: str) -> bool:
        return any(column in table.positions for table in self.tables[sheet])


def read_exports(paths: Sequence[Path]) -> list[Export]:
    """Each workbook and each folder is one, and so are all loose CSV files together."""
    exports, loose = [], []
    for path in dict.fromkeys(paths):
        if path.is_dir():
            exports.append(_folder(path))
        elif path.suffix.lower().startswith(".xls"):
            exports.append(_workbook(path))
        else:
            loose.append(path)
    if loose:
        exports.append(_loose(loose))
    for export in exports:
        if missing := [sheet.name for sheet in (VMS, HOSTS) if not export.tables[sheet]]:
            cause = (
                f"there is no sheet {' or '.join(missing)}: give a whole workbook, or both"
                " RVTools_tabvInfo.csv and RVTools_tabvHost.csv"
            )
            raise InputError(export.path, None, cause)
    return exports


def _sheet_named(name: str) -> Sheet | None:
    """As in vInfo, tabvInfo and RVTools_tabvInfo.csv."""
    words = {word.removeprefix("tab") for word in re.findall("[a-z]+", name.lower())}
    return next((sheet for sheet in SHEETS if sheet.name.lower() in words), None)


def _workbook(path: Path) -> Export:
    export = Export(path, path.stem)
    for title, utf8 in read_workbook(path, _sheet_named).items():
        if (sheet := _sheet_named(title)) and utf8.strip():
            export.add(sheet, f"{path}, sheet {title}", utf8)
    return export


def _folder(path: Path) -> Export:
    export = Export(path, path.resolve().name)
    for file in sorted(path.glob("[!.]*")):
        if ".csv" in map(str.lower, file.suffixes) and (sheet := _sheet_named(file.name)):
            export.add(sheet, file)
    return export


def _loose(paths: Sequence[Path]) -> Export:
    export = Export(paths[0], paths[0].resolve().parent.name)
    for path in paths:
        if sheet := _sheet_named(path.name):
            export.add(sheet, path)
        elif not path.name.lower().startswith("rvtools_tab"):  # the other sheets, as *.csv gives
            utf8 = read_utf8(path)
            export.add(_sheet_by_header(utf8), path, utf8)
    return export


def _sheet_by_header(utf8: bytes) -> Sheet:
    top = "".join(islice(lines_of(utf8), MAX_LINES_ABOVE_HEADER))
    cells = re.split(r'[,;|\t\r\n"]', top)
    return max(SHEETS, key=lambda sheet: sheet.count_known(cells))
