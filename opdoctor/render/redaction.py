"""Makes a report safe to share. Every format is rendered from the result, so none can forget."""

from __future__ import annotations

import contextlib
import dataclasses
import getpass
import os
import re
import socket
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, TypeVar

from opdoctor.model.report import Report

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW(OR)?D|CREDENTIAL|(^|_)(API_?)?KEY($|_)", re.I)
_SHORTEST_SECRET = 8
_SECRET_SHAPES = (
    (re.compile(r"(?<=://)[^/\s@]+(?=@)"), "<secret>"),
    (
        re.compile(
            r"((?:token|secret|passw(?:or)?d|(?:api|access)[_-]?key)\w*[=:] ?)[^\s'\":]+", re.I
        ),
        r"\1<secret>",
    ),
    (re.compile(r"(Bearer )[\w.~+/=-]+"), r"\1<secret>"),
    (re.compile(r"\b(hf_|gh[opsur]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA)[\w-]{16,}"), "<secret>"),
)
_HOME_FOLDER = re.compile(r"(/home\d?/|/Users/|\\Users\\)[^/\\\s:'\"]+")
# These identify nobody, and are ordinary words in a report.
_ANONYMOUS = frozenset(
    {"root", "user", "localhost", "cpu", "gpu", "cuda", "python", "torch", "dev"}
)
# A user called adam must not turn cpu_adam into cpu_<user>.
_OP_NAME = r"(?:cpu|fused)_(?:adam|adagrad|lion|lamb)"

Rewrite = Callable[[str], str]
Tree = TypeVar("Tree")


def _rewritten(value: Any, rewrite: Rewrite, kept: Container[str]) -> Any:
    """Rewrites every string in a tree of dataclasses, except those in `kept`."""
    if isinstance(value, str):
        return value if value in kept else rewrite(value)
    if isinstance(value, tuple | list):
        return tuple(_rewritten(item, rewrite, kept) for item in value)
    if isinstance(value, Mapping):
        return {key: _rewritten(item, rewrite, kept) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **_rewritten(vars(value), rewrite, kept))
    return value


def _secret_remover(environment: Mapping[str, str]) -> Rewrite:
    secrets = [
        value
        for name, value in environment.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET and value[0] != "/"
    ]

    def remove(text: str) -> str:
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "<secret>")
        for shape, replacement in _SECRET_SHAPES:
            text = shape.sub(replacement, text)
        return text

    return remove


def _own_names(environment: Mapping[str, str], others: Iterable[str]) -> dict[str, str]:
    hosts = [socket.gethostname(), *others]
    hosts += [environment.get(n, "") for n in ("HOSTNAME", "SLURMD_NODENAME", "SLURM_SUBMIT_HOST")]
    users = [environment.get(n, "") for n in ("USER", "LOGNAME", "SUDO_USER", "USERNAME")]
    with contextlib.suppress(KeyError, OSError):
        users.append(getpass.getuser())
    names = {name: "<host>" for host in hosts for name in (host, host.partition(".")[0])}
    names.update(dict.fromkeys(users, "<user>"))
    return {name: mask for name, mask in names.items() if len(name) > 1 and name not in _ANONYMOUS}


def _name_remover(environment: Mapping[str, str], hosts: Iterable[str]) -> Rewrite:
    masks = _own_names(environment, hosts)
    home = os.path.expanduser("~")
    if len(home) > 1:
        masks[home] = "~"
    longest_first = "|".join(map(re.escape, sorted(masks, key=len, reverse=True))) or "(?!)"
    names = re.compile(rf"{_OP_NAME}|(?<![^\W_])(?:{longest_first})(?![^\W_])")

    def remove(text: str) -> str:
        text = names.sub(lambda match: masks.get(match[0], match[0]), text)
        return _HOME_FOLDER.sub(r"\1<user>", text)

    return remove


def redacted_tree(
    tree: Tree, identifiers: Container[str], *, names: bool, hosts: Iterable[str] = ()
) -> Tree:
    """Secrets always go. Names are optional, because commands need the real paths to work."""
    tree = _rewritten(tree, _secret_remover(os.environ), identifiers)
    if names:
        tree = _rewritten(tree, _name_remover(os.environ, hosts), identifiers)
    return tree


def redacted(report: Report, *, names: bool) -> Report:
    identifiers = {*(finding.id for finding in report.findings), *(op.name for op in report.ops)}
    return redacted_tree(report, identifiers, names=names)
