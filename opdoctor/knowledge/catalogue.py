"""The catalogue of causes, in root-cause order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

from msgspec.structs import replace

from opdoctor.errors import InputError, check_names
from opdoctor.knowledge.entries import Cause, CauseFile, RemedyTemplate, Signature, Trait
from opdoctor.knowledge.manifests import Manifest, built_in_manifests
from opdoctor.resources import CHECKS
from opdoctor.toml_files import load

_DEEPEST_USE = 10
_SEE_THE_LIST = "`opdoctor explain --list` shows them all."


def _placed(remedies: Iterable[RemedyTemplate], place: str) -> list[RemedyTemplate]:
    return [replace(remedy, place=f"{place}[{at}]") for at, remedy in enumerate(remedies)]


class Catalogue:
    def __init__(self, files: Mapping[Path, CauseFile]) -> None:
        """Puts the files together. Raises InputError, which names the file and the key."""
        self.files = files
        self.conditions = {k: v for file in files.values() for k, v in file.conditions.items()}
        self.stand_ins = {k: v for file in files.values() for k, v in file.stand_ins.items()}
        self._shared: dict[str, list[RemedyTemplate]] = {}
        self.for_any_cause: list[RemedyTemplate] = []
        for path, file in files.items():
            for name, group in file.shared.items():
                self._shared[name] = _placed(group, f"{path}: shared.{name}")
        causes: dict[str, Cause] = {}
        for path, file in files.items():
            for at, cause in enumerate(file.cause):
                place = f"{path}: cause[{at}]"
                if cause.id in causes:
                    raise InputError(f"{place}.id: there is a cause {cause.id} already")
                remedies = self._expanded(_placed(cause.remedies, f"{place}.remedies"))
                signatures = tuple(replace(each, cause=cause.id) for each in cause.signatures)
                if isinstance(file, Manifest) and file.op and cause.confirm == "check":
                    cause = replace(cause, confirm=f"check --provider {file.name}")
                causes[cause.id] = replace(cause, remedies=tuple(remedies), signatures=signatures)
            self.for_any_cause += self._expanded(
                _placed(file.for_any_cause, f"{path}: for_any_cause")
            )
        self.causes = {name: causes[name] for name in self._in_order()}
        self._ranks = {name: rank for rank, name in enumerate(self.causes)}

    def _expanded(self, remedies: list[RemedyTemplate], depth: int = 0) -> Iterator[RemedyTemplate]:
        """Replaces each `use` with the shared remedies that it names."""
        for remedy in remedies:
            if remedy.use is None:
                yield remedy
                continue
            check_names([remedy.use], self._shared, "shared group", place=f"{remedy.place}.use")
            if depth > _DEEPEST_USE:
                raise InputError(f"{remedy.place}.use: {remedy.use} ends up using itself")
            for used in self._expanded(self._shared[remedy.use], depth + 1):
                yield replace(used, unless=(*used.unless, *remedy.unless))

    def _in_order(self) -> list[str]:
        order: list[str] = []
        for path, file in self.files.items():
            for at, cause in enumerate(file.cause):
                place = f"{path}: cause[{at}].after"
                check_names(filter(None, [cause.after]), order, "cause", _SEE_THE_LIST, place)
                order.insert(order.index(cause.after) + 1 if cause.after else len(order), cause.id)
        return order

    @cached_property
    def signatures(self) -> tuple[Signature, ...]:
        return tuple(each for cause in self.causes.values() for each in cause.signatures)

    def rank(self, cause: str) -> int:
        """A cause's place in the order of findings. One of another release comes last."""
        return self._ranks.get(cause, len(self._ranks))

    def has(self, cause: str, trait: Trait) -> bool:
        return cause in self.causes and trait in self.causes[cause].traits

    def check_ids(self, ids: Iterable[str], place: str = "") -> None:
        check_names(ids, self.causes, "cause", _SEE_THE_LIST, place)

    def extended(self, files: Mapping[Path, CauseFile]) -> Catalogue:
        return Catalogue({**self.files, **files}) if files else self


@cache
def built_in() -> Catalogue:
    """The causes in checks/causes/, and those of the providers that come with opdoctor."""
    files = {path: load(path, CauseFile) for path in sorted(CHECKS.glob("causes/*.toml"))}
    return Catalogue({**files, **built_in_manifests()})
