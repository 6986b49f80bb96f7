"""Removes passwords, tokens and keys from text, and shortens text without exposing one."""

import os
import re
from enum import Enum, auto
from functools import cache, lru_cache

MASK = "<secret>"


class _Holds(Enum):
    """What a setting's name says about its value."""

    PASSWORD = auto()  # any value is a secret
    TOKEN = auto()  # any but a number or a short word, since models have tokens too
    PERHAPS = auto()  # only a value that looks random


# These are matched against the words of a name: wandb, api and key in `--wandb_api_key`.
_PASSWORD = re.compile(r"\w*passw(or)?d|passphrase|pwd|pass|pw")
_TOKEN = re.compile(
    r"(access|api|auth|gh|hf|refresh|session)?token|(client)?secret|credentials?"
    r"|(access|account|api|app|private|secret)key"
)
_PERHAPS = re.compile("auth|cookie|key|pat|sas|sig|signature")
_KIND_OF_KEY = re.compile(
    "access|account|api|app|auth|client|encryption|licen[cs]e|master|private|secret|signing"
    "|subscription|wandb"
)
_MODELS_TOKEN = re.compile("bos|cls|eod|eos|image|mask|next|pad|sep|special|stop|unexpected|unk")
_ABOUT_A_SECRET = re.compile("authentication|dir|env|file|ids?|name|path|type|url")

_QUOTE = r"""(?:\\{0,3}["']|&quot;)"""
_SETTING = re.compile(
    r"(?<![\w-])(?P<name>[\w-]{0,60}?(?:token|secret|pass|pw|credential|key|auth|cookie|pat|sas|sig)"
    rf"[\w-]{{0,40}}){_QUOTE}?\]?"
    r"(?:(?P<assigned>[ \t]{0,80}(?:=>|:?=(?!=)|:(?!:)|%3D|\.{2,80})[ \t]{0,80})"
    rf"|, {{0,8}}(?=[bu]?{_QUOTE})|>|[ \t]{{1,80}}(?:is )?)",
    re.I,
)
_VALUE = re.compile(
    rf"[bfru]?(?P<quote>{_QUOTE})(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n])){{0,8000}})"
    r"|(?P<bare>\S{1,8000})"
)
_NO_VALUE = re.compile(
    r"(?i:none|null|nil|true|false|yes|no|required|not|missing|\*+|\.+|)"
    r"|<[^<>]*>|\[[A-Z_]+\]|\$\{?[A-Z_]+\}?|[({\[]|\W*<secret>\W*|(~|\.{0,2})/[a-z.]+(/\S*)?"
)
_END_OF_A_VALUE = re.compile(r"[,;&](?=[\w-]+=)")
_CLOSERS = ",;)]}'\"`\\"

# Each is a secret wherever it stands. Where a pattern has a group, the secret is that part.
_SHAPES = (
    # A password in a URL may have `@` or `/` in it. A port followed by a path is no password.
    r"://(?!git@)([^\s/:]{0,200}:(?!\d{1,5}/)[^\s]{0,600}?|[^\s/]{1,600}?)@(?![^\s/]{0,200}@)",
    r"(?i)[?&;](?:sig|code|policy|[\w-]{0,20}(?:signature|accesskeyid|key-pair-id))=([^\s&'\"]+)",
    rf"(?i)authorization{_QUOTE}?\]?[ \t]*[:=,][ \t]*b?{_QUOTE}?(?:[a-z-]{{3,20}} +)?"
    r"([^\s'\"\\]{6,})",
    r"\bBearer +([\w.~+/=-]{8,})",
    r"\bBasic +((?=\S*[\d=]|[a-z]*[A-Z]\w*[A-Z])[A-Za-z\d+/]{8,}=*)",
    rf"(?i)\bcookie{_QUOTE}?: *{_QUOTE}?([\w.-]+=[^\n'\"]+)",
    r"\b(?:curl|wget)\b[^\n]{0,300}? (?:-u ?|--user[ =])['\"]?([^\s:'\"]+:[^\s'\"]+)",
    r"\b(?:sshpass|(?:docker|podman|helm|az) (?:registry )?login)\b[^\n]{0,200}? -p ?['\"]?(\S+)",
    r"\bwandb['\", ]+login['\", ]+(?:--[\w-]+['\", ]+)*([\w-]{20,})",
    r"\bauth=\w*\(['\"][^'\"]*['\"], *['\"]([^'\"]+)",
    r"/t/((?=[\w-]*\d)[\w-]{20,})/",  # in the address of a conda channel
    r"hooks\.slack\.com/services/([\w/]+)",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----((?:[\sA-Za-z\d+/=]|\\n)+)",
    # The prefixes that services give their tokens.
    r"\b(?:hf_|api_org_|gh[opsur]_|npm_|dapi|AKIA|ASIA)[A-Za-z\d]{16,}",
    r"\b(?:github_pat_|glpat-|sk-|xox[abprs]-|nvapi-|pypi-Ag|wandb_v1_|AIza|ya29\.)[\w.-]{16,}",
    r"\beyJ[\w-]{8,4000}\.[\w-]{8,}(?:\.[\w-]*)?",
)
_SHORTEST_VARIABLE = 8
_WORD_BEFORE_A_CUT, _WORD_AFTER_A_CUT = r"(?<![\w.-])[\w.-]{1,80}$", r"^[\w.-]{1,80}(?![\w.-])"


def _what_it_holds(name: str) -> _Holds | None:
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    *earlier, last = words or [""]
    if _ABOUT_A_SECRET.fullmatch(last) and earlier[-1:] != ["key"]:
        return None
    if _PASSWORD.fullmatch(last):
        # Alone or in lower case these have other meanings, as in PWD and forward_pass.
        is_vague = last in ("pass", "pw", "pwd") and not (earlier and name.isupper())
        return _Holds.PERHAPS if is_vague else _Holds.PASSWORD
    if _TOKEN.fullmatch(last):
        return None if any(map(_MODELS_TOKEN.fullmatch, earlier)) else _Holds.TOKEN
    if last == "key" and earlier and (name.isupper() or _KIND_OF_KEY.fullmatch(earlier[-1])):
        return _Holds.TOKEN
    kinds = (_PASSWORD, _TOKEN, _PERHAPS)
    return _Holds.PERHAPS if any(kind.fullmatch(w) for kind in kinds for w in words) else None


def _looks_random(value: str) -> bool:
    runs = re.findall(r"[A-Za-z\d+/]{10,}|(?:[\da-f]{4,}-){3}[\da-f-]+", value)
    return any(re.search(r"\d[A-Za-z]", run) and re.search(r"[A-Za-z]\d", run) for run in runs)


def _is_secret(holds: _Holds, value: str) -> bool:
    # No token is spelt like the name HF_TOKEN in source code, but a password can be.
    is_a_name = re.fullmatch("[A-Z]+(_[A-Z]+)+", value) and _what_it_holds(value)
    if is_a_name and holds is not _Holds.PASSWORD:
        return False
    if _NO_VALUE.fullmatch(value):
        return False
    if holds is _Holds.TOKEN:
        return len(value) >= 6 and not re.fullmatch(r"-?[\d.,_]{1,15}(e[+-]?\d+)?", value)
    return holds is _Holds.PASSWORD or _looks_random(value)


def _secret_after(setting: re.Match[str]) -> tuple[int, int] | None:
    """Where the value of a setting starts and ends, if it is a secret."""
    holds, is_flag = _what_it_holds(setting["name"]), setting["name"].startswith("--")
    found = _VALUE.match(setting.string, setting.end()) if holds else None
    if not (holds and found):
        return None
    start, value = found.start("quoted"), found["quoted"]
    if value is None:
        start, value = found.start(), _END_OF_A_VALUE.split(found["bare"], 1)[0].rstrip(_CLOSERS)
    if not setting["assigned"]:
        if value.startswith("--"):
            return None
        holds = holds if is_flag else _Holds.PERHAPS  # the next word of a sentence is no value
    return (start, start + len(value)) if _is_secret(holds, value) else None


def _without_secret_settings(text: str) -> str:
    pieces, copied, position = [], 0, 0
    while setting := _SETTING.search(text, position):
        position = setting.end()
        if span := _secret_after(setting):
            pieces += [text[copied : span[0]], MASK]
            copied = position = span[1]
    return "".join([*pieces, text[copied:]])


def _masked(match: re.Match[str]) -> str:
    start, end = match.span(match.lastindex or 0)
    return f"{match.string[match.start() : start]}{MASK}{match.string[end : match.end()]}"


@cache
def _shapes() -> list[re.Pattern[str]]:
    return list(map(re.compile, _SHAPES))


@lru_cache(maxsize=1)
def _secrets_among(variables: tuple[tuple[str, str], ...]) -> list[str]:
    """The values of those that are secret, the longest first."""
    values = (
        v for name, v in variables if (holds := _what_it_holds(name)) and _is_secret(holds, v)
    )
    return sorted((v for v in values if len(v) >= _SHORTEST_VARIABLE), key=len, reverse=True)


def without_secrets(text: str) -> str:
    for secret in _secrets_among(tuple(os.environ.items())):
        text = text.replace(secret, MASK)
    for shape in _shapes():
        text = shape.sub(_masked, text)
    return _without_secret_settings(text)


def shortened(text: str, longest: int, around: int = 0) -> str:
    """At most `longest` characters near the position `around`, with `...` where the rest was.

    Half of a secret or a name would no longer be recognised. So secrets are removed first, and a
    cut takes the whole word with it.
    """
    safe = without_secrets(text)
    if len(safe) <= longest:
        return safe
    centre = len(without_secrets(text[:around]))
    start = max(0, min(centre - longest // 2, len(safe) - longest))
    kept = safe[start : start + longest]
    if start + longest < len(safe):
        kept = re.sub(_WORD_BEFORE_A_CUT, "", kept[:-3]) + "..."
    return "..." + re.sub(_WORD_AFTER_A_CUT, "", kept[3:]) if start else kept
