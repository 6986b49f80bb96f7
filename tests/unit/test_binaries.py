import io
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdoctor.binaries.inspect import Process, inspect_binary
from opdoctor.cuda.fatbin import device_code
from opdoctor.model.arch import Arch
from tests.support import needs

archs = st.builds(
    Arch, st.integers(3, 12), st.integers(0, 9), st.sampled_from(["", "a", "f"]), st.booleans()
)


def entry(arch, header_size, payload):
    flags = {"": 0x11, "a": 0x100011, "f": 0x200011}[arch.suffix]
    fields = (
        1 if arch.ptx else 2,
        0x101,
        header_size,
        len(payload),
        0,
        0,
        5,
        8,
        arch.major * 10 + arch.minor,
        0,
        flags,
    )
    return struct.pack("<HHIQIIHHIQQ", *fields).ljust(header_size, b"\0") + payload


@given(
    st.lists(st.sets(archs, min_size=1, max_size=4), max_size=5),
    st.sampled_from([64, 80, 112]),
    st.binary(max_size=40),
    st.sampled_from([0, 8, 24]),
)
def test_each_containers_targets_are_read_back(containers, header_size, payload, padding):
    section = b""
    for container in containers:
        entries = b"".join(entry(arch, header_size, payload) for arch in container)
        section += struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries + bytes(padding)
    codes = device_code(io.BytesIO(b"ELF" + section + b"next section"), 3, len(section))
    found = [code.archs for code in codes for _ in range(code.count)]
    assert sorted(found) == sorted(tuple(sorted(container)) for container in containers)


@given(st.binary(max_size=300))
def test_a_corrupt_section_gives_no_more_than_it_could_hold(noise):
    section = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 1 << 60) + noise
    codes = device_code(io.BytesIO(section), 0, 1 << 62)
    assert sum(len(code.archs) for code in codes) <= len(noise) // 48


@pytest.mark.standard
@needs.compiler
@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), min_size=1, max_size=30),
    st.booleans(),
)
def test_a_corrupt_library_is_a_result_and_never_an_exception(
    cpu_library, tmp_path_factory, edits, cut
):
    data = bytearray(Path(cpu_library).read_bytes())
    for where, byte in edits:  # the headers and tables are at either end
        data[int(where * 4000) - 2000] = byte
    path = tmp_path_factory.getbasetemp() / "corrupt.so"
    path.write_bytes(data[: len(data) // 2] if cut else data)
    binary = inspect_binary(str(path), Process((), ()), failed_to_load=True)
    assert binary.path == str(path)
    assert binary.damage or not cut or data[:64] != Path(cpu_library).read_bytes()[:64]
