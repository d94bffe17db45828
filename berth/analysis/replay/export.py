"""Writes rows to CSV or Parquet, a batch at a time."""

import os
from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from pathlib import Path

from msgspec import Struct, structs

from berth.files import csv_writer

SUFFIXES = (".csv", ".csv.gz", ".parquet")
_ROWS_IN_A_GROUP = 50_000


def iso(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def export(path: Path, kind: type[Struct], rows: Iterable[Struct]) -> int:
    """Returns the number of rows. The file is replaced only once all of it is written."""
    partial = path.with_name(f".{os.getpid()}.{path.name.lower()}")
    write = _write_parquet if partial.suffix == ".parquet" else _write_csv
    try:
        count = write(partial, kind, rows)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return count


def _write_csv(path: Path, kind: type[Struct], rows: Iterable[Struct]) -> int:
    count = 0
    with csv_writer(path, kind.__struct_fields__) as write:
        for row in rows:
            write(iso(cell) if type(cell) is datetime else cell for cell in structs.astuple(row))
            count += 1
    return count


def _write_parquet(path: Path, kind: type[Struct], rows: Iterable[Struct]) -> int:
    import pyarrow as pa  # slow to import
    from pyarrow import parquet

    types = {
        str: pa.string(),
        int: pa.int64(),
        int | None: pa.int64(),
        float: pa.float64(),
        float | None: pa.float64(),
        datetime: pa.timestamp("us", "UTC"),
    }
    schema = pa.schema([(field.name, types[field.type]) for field in structs.fields(kind)])
    count, remaining = 0, iter(rows)
    with parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        while batch := [structs.astuple(row) for row in islice(remaining, _ROWS_IN_A_GROUP)]:
            writer.write_table(pa.table(list(map(list, zip(*batch, strict=True))), schema=schema))
            count += len(batch)
    return count
