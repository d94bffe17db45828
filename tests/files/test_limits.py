import gzip
import os
import tracemalloc

import pytest

from allocator.policy import PolicyError
from berth.files import InputError, read_machines
from berth.files.growing import follow_vms
from berth.files.json_file import read_json
from berth.files.policies import policy_text
from berth.files.unpack import MAX_BYTES, MAX_DOCUMENT_BYTES, MIB, read_bytes
from berth.jobs.files import read_job


@pytest.mark.parametrize(
    ("read", "limit"),
    [
        (read_machines, MAX_BYTES),
        (lambda path: read_json(path, "a list"), MAX_DOCUMENT_BYTES),
        (read_job, MAX_DOCUMENT_BYTES),
        (lambda path: policy_text(str(path)), MIB),
    ],
)
def test_each_reader_refuses_a_file_past_its_limit(save, read, limit):
    os.truncate(path := save(""), limit + 1)
    with pytest.raises((InputError, PolicyError), match=f"limit of {limit // MIB} MiB"):
        read(path)


def test_a_gzip_past_the_limit_is_refused_without_being_kept(save):
    path = save(gzip.compress(b" " * MIB) * 4096)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="unpacks to more than the limit of 80 MiB"):
            read_bytes(path, 80 * MIB)
        assert tracemalloc.get_traced_memory()[1] < 40 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_may_hold_exactly_the_limit(pack):
    def through_a_pipe(data):
        reader, writer = os.pipe()
        with open(reader):
            with open(writer, "wb") as end:
                end.write(pack(data))
            return read_bytes(f"/dev/fd/{reader}", 100)

    assert through_a_pipe(b"x" * 100) == b"x" * 100
    with pytest.raises(InputError, match="too large"):
        through_a_pipe(b"x" * 101)


def test_an_endless_line_is_refused_whole_or_followed(save):
    path = save("machine_id,vm_id,cpu,memory_gib\n" + "," * (MIB + 1))
    with pytest.raises(InputError, match="line 2: the line is longer than the limit of 1 MiB"):
        read_machines(path)
    with path.open("rb") as stream, pytest.raises(InputError, match="limit of 1 MiB"):
        next(follow_vms(path, stream, []))


def test_a_file_that_cannot_be_followed_says_why(save):
    path = save("vm_id,cpu,memory_gib\n".encode("utf-16"))
    with path.open("rb") as stream, pytest.raises(InputError, match="must be in UTF-8"):
        next(follow_vms(path, stream, []))
