"""Finds the providers that do not come with opdoctor. Only their manifests are read here."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path

from opdoctor.errors import InputError
from opdoctor.files import text_of
from opdoctor.knowledge.manifests import Manifest
from opdoctor.model.facts import Python
from opdoctor.model.origin import Source
from opdoctor.probes.origins import origin_of, records_in
from opdoctor.providers.declared import BrokenProvider, DeclaredProvider
from opdoctor.providers.registry import Registry, built_in_registry
from opdoctor.toml_files import load

ENTRY_POINT_GROUP = "opdoctor.providers"


def _problems(manifest: Manifest, registry: Registry) -> Iterator[str]:
    """Finds what a plug-in may not do, beyond the form of its manifest. Each starts with a key."""
    if manifest.name in registry.providers:
        yield f"name: there is a provider {manifest.name} already"
    if not manifest.op:
        yield "op: it declares none"
    if manifest.for_any_cause:
        yield "for_any_cause: a plug-in may give remedies only for its own causes"
    files = registry.catalogue.files.values()
    for table in ("shared", "conditions", "stand_ins"):
        taken = {name for file in files for name in getattr(file, table)}
        yield from (
            f"{table}.{n}: that name is taken" for n in getattr(manifest, table) if n in taken
        )
    for at, cause in enumerate(manifest.cause):
        if not cause.id.startswith(f"{manifest.name}-"):
            yield f"cause[{at}].id: it must start with {manifest.name}-"
        if cause.shown_by:
            yield f"cause[{at}].shown_by: it is for a rule, and a plug-in has none"
        for number, signature in enumerate(cause.signatures):
            for key in ("line", "after", "frames", "raised_in"):
                try:
                    re.compile(getattr(signature, key) or "")
                except (re.error, OverflowError, RecursionError) as error:
                    yield f"cause[{at}].signatures[{number}].{key}: {error}"


def with_manifest(registry: Registry, path: Path, *, is_given: bool = True) -> Registry:
    """Adds the provider of a manifest. Raises InputError, which names the file and the key."""
    manifest = load(path, Manifest)
    for problem in _problems(manifest, registry):
        raise InputError(f"{path}: {problem}")
    return registry.with_provider(DeclaredProvider(manifest, path, is_given=is_given))


def _offered(python: Python) -> Iterator[tuple[str, Path]]:
    """Reads the installed packages' entry points as metadata: loading one would import torch."""
    for name, version, record in (each for site in python.site_dirs for each in records_in(site)):
        if ENTRY_POINT_GROUP not in text_of(record / "entry_points.txt"):
            continue
        from importlib.metadata import PathDistribution  # here, because it is slow to load

        origin = origin_of(name, version, record, python, {})
        edited = [origin.location or ""] if origin.source is Source.EDITABLE else []
        roots = [record.parent, *(Path(folder, via) for folder in edited for via in ("", "src"))]
        roots += map(Path, python.site_dirs if edited else ())  # which its .pth file adds to
        try:
            entries = PathDistribution(record).entry_points.select(group=ENTRY_POINT_GROUP)
        except (TypeError, ValueError):  # which then shows as a manifest that cannot be read
            yield name, record / "entry_points.txt"
            continue
        for entry in entries:
            package, _, file = map(str.strip, entry.value.partition(":"))
            paths = [root.joinpath(*package.split("."), file) for root in roots]
            yield entry.name, next(filter(os.path.isfile, paths), paths[0])


def _with_each(
    registry: Registry, found: Iterable[tuple[str, Path]], *, is_given: bool
) -> Registry:
    for name, path in found:
        try:
            registry = with_manifest(registry, path, is_given=is_given)
        except InputError as error:
            name = re.sub(r"[^\w.-]", "-", name) or "plug-in"
            while name in registry.providers:
                name += "-again"
            broken = BrokenProvider(name, path, str(error), is_given=is_given)
            registry = registry.with_provider(broken)
    return registry


def _name_of(path: Path) -> str:
    """Finds what a manifest calls itself, even if it cannot be parsed."""
    stated = re.search(r"""^name *= *["']([\w.-]{1,64})["']""", text_of(path).split("\n[")[0], re.M)
    return stated[1] if stated else path.parent.name if path.stem == "provider" else path.stem


def _manifest_paths(provider_files: Iterable[str | os.PathLike[str]]) -> list[Path]:
    paths = [Path(f, "provider.toml") if os.path.isdir(f) else Path(f) for f in provider_files]
    for path in (path for path in paths if not os.path.isfile(path)):
        raise InputError(f"--provider-file: there is no file {path}")
    return list(dict.fromkeys(path.resolve() for path in paths))


def given_registry(provider_files: Iterable[str | os.PathLike[str]]) -> Registry:
    """The built-in providers and those of the files. Raises InputError for a wrong manifest."""
    return reduce(with_manifest, _manifest_paths(provider_files), built_in_registry())


def registry_for(provider_files: Sequence[str], python: Python | None) -> Registry:
    """Collects all providers, installed ones included. A wrong manifest becomes a finding."""
    given = {path: _name_of(path) for path in _manifest_paths(provider_files)}
    registry = _with_each(built_in_registry(), ((n, p) for p, n in given.items()), is_given=True)
    # A file takes the place of an installed provider of its name, as while that is being written.
    offered = dict(reversed(list(_offered(python)))) if python else {}
    names = set(given.values())
    others = ((n, path) for n, path in sorted(offered.items()) if not {n, _name_of(path)} & names)
    return _with_each(registry, others, is_given=False)
