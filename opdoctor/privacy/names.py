"""Masks user names, host names and addresses, each with a mask of its own."""

import contextlib
import getpass
import ipaddress
import os
import re
import socket
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from opdoctor.resources import CHECKS, PACKAGE
from opdoctor.toml_files import read

USER, HOST, ADDRESS = "user", "host", "address"
Name = tuple[str, str]  # one of those three, and the text

_NAME = r"[A-Za-z][\w.-]{1,120}"
_TOP_DOMAINS = (
    "com|org|net|edu|gov|mil|internal|local|localdomain|lan|corp|cluster|cloud"
    "|au|ca|ch|cn|de|es|eu|fi|fr|it|jp|kr|nl|se|sg|uk"
)
# Such as numpy.org, to which an error message points.
_A_WEB_SITE = r"https?://[\w-]+\.(?!local|internal|lan|corp|cluster)[a-z]+(?![\w.:@-])"
# These have no plain text to search a whole log for, so they are tried only on what is shown.
_WHERE_SHOWN = (
    (USER, rf"(?<![\w./-])(?P<value>{_NAME})@[A-Za-z\d][\w-]*(?:\.\w|[:' ]|$)"),
    (HOST, rf"(?:^|[\s\['])[\w.-]{{1,40}}@(?P<value>{_NAME})(?:[:' ]|$)"),
    (HOST, r"\w@(?P<value>\d[\w.-]{1,120}):[~/]"),  # a prompt, as in a container
    (HOST, rf"\b(?!{_A_WEB_SITE})[a-z]{{3,8}}://(?:[^\s/]{{0,200}}@)?(?P<value>{_NAME})"),
    (HOST, rf"(?<![\w./-])(?P<value>(?:[\w-]{{1,63}}\.){{2,8}}(?:{_TOP_DOMAINS}))(?!\.?[\w(])"),
    (HOST, r"\b(?P<value>ip(?:-\d{1,3}){4})\b"),
    (HOST, r"""["'](?P<value>[A-Za-z][\w.-]{1,120})["']: \[0[,\]]"""),  # a launcher's world info
)
_ADDRESS = re.compile(
    r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?![\w+-]|\.\w)"
    r"|(?<!\w)(?:[23][\da-f]{3}|f[c-e][\da-f]{2}):[\da-f:]{2,34}[\da-f](?!\w)"
    r"|(?<![\w:])(?:[\da-f]{2}:){5}[\da-f]{2}(?![\w:])",
    re.I,
)
# What comes before a version of four numbers, such as that of an NVIDIA wheel.
_BEFORE_A_VERSION = re.compile(
    r"([=<>~!]=|\w-|version\W*|\b(cu(da|dnn|blas|fft|rand|solver|sparse)|nvidia-)\S*\W+)$", re.I
)
# A user called adam must not turn cpu_adam into cpu_<user-1>.
_OP_NAME = r"(?:cpu|fused)_(?:adam|adagrad|lion|lamb)"


def patterns_for_logs() -> list[tuple[str, str]]:
    """Each kind of name with a pattern for it, whose group `value` goes to `names_from`."""
    table = read("names.toml")
    return [*((USER, p) for p in table["users"]), *((HOST, p) for p in table["hosts"])]


def _is_private(name: str) -> bool:
    table, lower = read("names.toml"), name.lower()
    is_public = f".{lower}".endswith(tuple(f".{domain}" for domain in table["public_domains"]))
    # Addresses are found by their own shape, and a web page is nobody's name.
    is_other = re.fullmatch(r"[\d.]*|(www|docs)\..*|.*\.html", lower)
    return len(name) > 1 and not (is_other or is_public or lower in table["anonymous"])


def names_from(kind: str, value: str) -> list[Name]:
    names = (name.partition(":")[0].strip(".-") for name in re.split("[,@]", value))
    return [(kind, name) for name in names if _is_private(name)]


def _own_names() -> list[Name]:
    """Lists the names of this machine and of the user who runs opdoctor."""
    hosts = map(os.environ.get, ("HOSTNAME", "SLURMD_NODENAME", "SLURM_SUBMIT_HOST"))
    users = list(map(os.environ.get, ("USER", "LOGNAME", "SUDO_USER", "USERNAME")))
    with contextlib.suppress(KeyError, OSError):
        users.append(getpass.getuser())
    named = [*((HOST, h) for h in (socket.gethostname(), *hosts)), *((USER, u) for u in users)]
    return [name for kind, value in named if value for name in names_from(kind, value)]


@cache
def _ordinary_words() -> frozenset[str]:
    """The words of opdoctor's own advice, which would be unreadable with one of them masked."""
    paths = (*CHECKS.glob("causes/*.toml"), *PACKAGE.glob("providers/*/provider.toml"))
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    # Signatures quote other programs' output, with its user and host names.
    advice = re.sub(r"^\[\[cause\.signatures\]\]\n(.+\n)+", "", text, flags=re.M)
    return frozenset(re.findall(r"[a-z][a-z\d]+", advice.lower()))


def _names_in(text: str) -> Iterator[Name]:
    for kind, pattern in (*patterns_for_logs(), *_WHERE_SHOWN):
        for match in re.finditer(pattern, text, re.M):
            yield from names_from(kind, match["value"])


def _is_an_address(match: re.Match[str]) -> bool:
    try:
        address = ipaddress.ip_address(match[0])
    except ValueError:
        return match[0].count(":") == 5  # of a network card
    before = match.string[max(0, match.start() - 60) : match.start()]
    is_a_version = address.version == 4 and (
        _BEFORE_A_VERSION.search(before)
        or (match[0][1] == "." and re.search(r"[a-z][\w.-]* {2,}$", before))  # as in `pip list`
    )
    return not (address.is_loopback or address.is_unspecified or is_a_version)


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


class NameMasks:
    """Gives a name the same mask everywhere, so that two nodes or users stay distinct."""

    def __init__(self, texts: Iterable[str], known: Iterable[Name]) -> None:
        """Masks the `known` names, those of this machine, and any that `texts` show."""
        own = _own_names()
        found = [*known, *(name for text in texts for name in _names_in(text)), *own]
        self._names = {text: (kind, text) for kind, text in reversed(found)}
        self._join_short_host_names()
        self._masks: dict[Name, str] = {}
        self._counts: Counter[str] = Counter()
        self._home = os.path.expanduser("~")

        # A name that is also an ordinary word is masked only where it cannot be that word.
        words = {text for text in self._names if text.lower() in _ordinary_words()}
        words -= {text for _, text in own}
        in_places = rf"(?<=[/\\@])(?:{_any_of(words)})(?![\w.-])|\b(?:{_any_of(words)})(?=@|:\d)"
        homes = [self._home] if len(self._home) > 1 else []
        anywhere = rf"(?<![^\W_])(?:{_any_of([*(self._names.keys() - words), *homes])})(?![^\W_])"
        self._pattern = re.compile(f"{_OP_NAME}|{anywhere}|{in_places}")

    def _join_short_host_names(self) -> None:
        """Takes gpu17 for gpu17.example.com, unless another domain has a gpu17 too."""
        full_names: dict[str, list[Name]] = {}
        for kind, text in self._names.values():
            short, dot, _ = text.partition(".")
            if kind == HOST and dot and _is_private(short):
                full_names.setdefault(short, []).append((kind, text))
        for short, names in full_names.items():
            if short in self._names or short.lower() not in _ordinary_words():
                self._names[short] = names[0] if len(names) == 1 else (HOST, short)

    def _mask(self, name: Name) -> str:
        name = name[0], name[1].lower()  # pip prints Windows' folders in lower case
        if name not in self._masks:
            self._counts[name[0]] += 1
            self._masks[name] = f"<{name[0]}-{self._counts[name[0]]}>"
        return self._masks[name]

    def _for_name(self, match: re.Match[str]) -> str:
        if match[0] == self._home:
            return "~"
        return self._mask(self._names[match[0]]) if match[0] in self._names else match[0]

    def _for_address(self, match: re.Match[str]) -> str:
        return self._mask((ADDRESS, match[0])) if _is_an_address(match) else match[0]

    def apply(self, text: str) -> str:
        return _ADDRESS.sub(self._for_address, self._pattern.sub(self._for_name, text))
