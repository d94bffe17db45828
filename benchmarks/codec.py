"""Berth's codec beside two general libraries, on a create of one VM. In CPU time."""

import io
import json
import time
from collections.abc import Callable

import avro.io
import avro.schema
import fastavro

from benchmarks.report import figure
from schemas.codec import HEADER_BYTES, codec, use_bulk
from schemas.export import AVSC
from schemas.inputs import Request
from schemas.model import Resources, Vm


def micros(work: Callable[[], object], times: int) -> float:
    began = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - began) / times * 1e6


def main() -> None:
    ours, text = codec(Request), (AVSC / "requests.avsc").read_text()
    data = ours.encode(
        Request("create", "0" * 32, "tenant-1", (Vm("vm-12345", Resources(2000, 4 << 30)),))
    )
    fast, plain = fastavro.parse_schema(json.loads(text)), avro.schema.parse(text)

    def with_fastavro() -> None:
        record = fastavro.schemaless_reader(io.BytesIO(data[HEADER_BYTES:]), fast)
        fastavro.schemaless_writer(io.BytesIO(), fast, record)

    def with_avro() -> None:
        record = avro.io.DatumReader(plain).read(
            avro.io.BinaryDecoder(io.BytesIO(data[HEADER_BYTES:]))
        )
        avro.io.DatumWriter(plain).write(record, avro.io.BinaryEncoder(io.BytesIO()))

    rare = micros(lambda: ours.encode(ours.decode(data)), 2000)
    use_bulk()
    values = [data] * 1000
    times = (
        micros(lambda: ours.encode_all(ours.decode_all(values)), 200) / len(values),
        micros(lambda: ours.encode(ours.decode(data)), 30_000),
        rare,
        micros(with_fastavro, 10_000),
        micros(with_avro, 2000),
    )
    figure(
        "a decode and an encode: in bulk, singly, rare, fastavro, avro",
        ", ".join(f"{t:.1f} µs" for t in times),
    )


if __name__ == "__main__":
    main()
