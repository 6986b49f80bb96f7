"""What a shared library needs and offers."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection
from elftools.elf.hash import ELFHashSection, GNUHashSection
from elftools.elf.sections import SymbolTableSection

from opdoctor.cuda import fatbin
from opdoctor.model.disk import DeviceCode


class Damaged(Exception):
    """The file is not a whole ELF file."""


@dataclass(frozen=True)
class Linkage:
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()  # searched before LD_LIBRARY_PATH
    runpath: tuple[str, ...] = ()  # searched after it


@contextmanager
def _opened(path: str) -> Iterator[ELFFile]:
    try:
        with open(path, "rb") as file:
            elf, size = ELFFile(file), os.fstat(file.fileno()).st_size
            promised = elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"]
            if promised > size:
                raise Damaged(f"it is cut short, at {size} of {promised} bytes")
            yield elf
    except OSError as error:
        raise Damaged(f"it cannot be read: {error.strerror}") from error
    except Damaged:
        raise
    except Exception as error:  # pyelftools raises all sorts on a corrupt file
        why = "it is empty" if os.path.getsize(path) == 0 else "it is not a valid ELF file"
        raise Damaged(why) from error


def linkage(path: str) -> Linkage:
    found: dict[str, list[str]] = {"needed": [], "rpath": [], "runpath": []}
    origin = os.path.dirname(os.path.realpath(path))
    with _opened(path) as elf:
        section = elf.get_section_by_name(".dynamic")
        for tag in section.iter_tags() if isinstance(section, DynamicSection) else ():
            kind = str(tag.entry.d_tag).removeprefix("DT_").lower()
            if kind in found:
                text = getattr(tag, kind).replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
                found[kind] += text.split(":")
    return Linkage(*map(tuple, found.values()))


def device_code(path: str) -> tuple[DeviceCode, ...]:
    with _opened(path) as elf:
        section = elf.get_section_by_name(".nv_fatbin")
        if section is None:
            return ()
        return fatbin.device_code(elf.stream, section["sh_offset"], section["sh_size"])


def undefined_symbols(path: str) -> list[str]:
    """Lists the symbols that must be found elsewhere for the file to load."""
    with _opened(path) as elf:
        table = elf.get_section_by_name(".dynsym")
        if not isinstance(table, SymbolTableSection):
            return []
        # Undefined symbols are not hashed, and the linker puts those first.
        hashed = elf.get_section_by_name(".gnu.hash")
        end = hashed.params["symoffset"] if isinstance(hashed, GNUHashSection) else 0
        symbols = map(table.get_symbol, range(end if end > 1 else table.num_symbols()))
        return [
            symbol.name
            for symbol in symbols
            if symbol["st_shndx"] == "SHN_UNDEF" and symbol["st_info"]["bind"] == "STB_GLOBAL"
        ]


def defined_among(path: str, names: Iterable[str]) -> set[str]:
    """Finds which of the names the file defines. It uses the hash table, for speed."""
    with _opened(path) as elf:
        table = elf.get_section_by_name(".gnu.hash") or elf.get_section_by_name(".hash")
        if not isinstance(table, GNUHashSection | ELFHashSection):
            return set()
        symbols = (table.get_symbol(name) for name in names)
        return {symbol.name for symbol in symbols if symbol and symbol["st_shndx"] != "SHN_UNDEF"}


def needed_versions(path: str) -> dict[str, list[str]]:
    """Lists the symbol versions that it needs, such as {"libc.so.6": ["GLIBC_2.34"]}."""
    with _opened(path) as elf:
        section = elf.get_section_by_name(".gnu.version_r")
        if not isinstance(section, GNUVerNeedSection):
            return {}
        return {
            str(library.name): [version.name for version in versions]
            for library, versions in section.iter_versions()
        }


def defined_versions(path: str) -> set[str]:
    with _opened(path) as elf:
        section = elf.get_section_by_name(".gnu.version_d")
        if not isinstance(section, GNUVerDefSection):
            return set()
        return {next(names).name for _, names in section.iter_versions()}
