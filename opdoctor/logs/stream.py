"""Turns a pasted file into blocks of plain UTF-8, however it was saved."""

import contextlib
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import webencodings

from opdoctor.errors import InputError

STDIN = "-"
_BLOCK_BYTES = 256 << 10
_REST_OF_A_LINE = 1024
_MOST_ODD = 0.3  # random bytes come to over a half
_OTHER_FORMATS = (b"\x7fELF", b"PK\x03\x04", b"%PDF", b"\x89PNG", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
# Dropping NUL also reads UTF-16 that has no BOM, and the holes in a log on NFS.
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r\x1b")) + b"\x7f"
_LOOK_ALIKES = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\xa0": " "}
_INVISIBLE = dict.fromkeys("\ufeff\u200b", "")
_LOST_ESCAPES = dict.fromkeys(("\u241b[", "\ufffd[", "\u2190["), "\x1b[")
_ESCAPE_SEQUENCE = re.compile(
    rb"\x1b(?:\[[0-?]{0,32}[ -/]?[@-~]|\][^\n\x1b]{0,512}\x1b\\|\]8;;[^\s\x1b]{0,512}|\(B)?"
)
# What is left of a colour code once a browser or a logger has had it.
_PASTED_COLOUR = re.compile(rb"\[(?:[0-9;]{1,16}m(?:\[K)?|m\[K)")
_SPELT_ESCAPES = (b"^[[", b"\\x1b[", b"\\033[", b"\\u001b[", b"#033[")


class EmptyLog(InputError):
    pass


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head, self._rest = head, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._head[: len(buffer)] or self._rest.read(len(buffer))
        self._head = self._head[len(data) :]
        buffer[: len(data)] = data
        return len(data)


def _raw_blocks(file: BinaryIO, notes: list[str]) -> Iterator[bytes]:
    magic = file.read(2)
    whole = io.BufferedReader(_Rewound(magic, file))
    stream = gzip.GzipFile(fileobj=whole) if magic == b"\x1f\x8b" else whole
    block = bytearray()
    try:
        # In steps, because a gzip that is cut short raises, and what came before is of use.
        while piece := stream.read1(_BLOCK_BYTES):
            block += piece
            if len(block) >= _BLOCK_BYTES:
                yield bytes(block + stream.readline(_REST_OF_A_LINE))
                block.clear()
    except (EOFError, gzip.BadGzipFile, zlib.error):
        notes.append("its gzip data is damaged or cut short, so only its start was read")
    yield bytes(block)


def _refuse_binary(raw: bytes, text: str) -> None:
    """Raises InputError unless most of a file's first block came through as text."""
    kept = len(text.encode().translate(None, _CONTROLS))
    if raw.startswith(_OTHER_FORMATS) or kept < (1 - _MOST_ODD) * (len(raw) - raw.count(0)):
        raise InputError("it is binary. Give the job's output as text, or compressed with gzip")


def cleaned(text: str) -> bytes:
    if not text.isascii():
        for odd, usual in {**_LOOK_ALIKES, **_INVISIBLE, **_LOST_ESCAPES}.items():
            if odd[0] in text:  # far quicker than a replace() that finds nothing
                text = text.replace(odd, usual)
    data = text.encode(errors="ignore").translate(None, _CONTROLS)
    if b"\x1b" in data:
        data = _ESCAPE_SEQUENCE.sub(b"", data)
    if b"[0m" in data or b"[m[K" in data or b"[m^[" in data:
        for spelling in _SPELT_ESCAPES:
            data = data.replace(spelling, b"[")
        data = _PASTED_COLOUR.sub(b"", data)
    return data


def blocks(path: str, notes: list[str], *, as_written: bool = False) -> Iterator[bytes]:
    """Reads a log in blocks. Raises InputError, whose message does not name the file."""
    is_blank, decoder = True, webencodings.IncrementalDecoder("utf-8", "ignore")
    if path == STDIN and sys.stdin is None:
        raise InputError("it is closed")
    try:
        with (
            contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as file
        ):
            for number, raw in enumerate(_raw_blocks(file, notes)):
                text = decoder.decode(raw, final=len(raw) < _BLOCK_BYTES)
                if number == 0:
                    _refuse_binary(raw, text)
                block = text.encode() if as_written else cleaned(text)
                is_blank = is_blank and not block.strip()
                yield block
    except OSError as error:
        raise InputError(error.strerror or str(error)) from error
    if is_blank:
        raise InputError("its gzip data is damaged") if notes else EmptyLog("it is empty")
