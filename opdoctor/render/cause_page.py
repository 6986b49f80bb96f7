"""The catalogue's own words on a cause, with no machine to fill them in."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from opdoctor.knowledge import packages
from opdoctor.knowledge.catalogue import Cause, RemedyTemplate, causes
from opdoctor.knowledge.log_reading import symptoms
from opdoctor.knowledge.signatures import signatures
from opdoctor.model.report import SCHEMA_VERSION
from opdoctor.render.layout import bold, commands, field, hanging, joined

_MOST_EXAMPLES, _MOST_REMEDIES = 4, 8
_STAND_INS = {
    "sudo": "sudo ",
    "pip_install": "python -m pip install",
    "pip_check": "python -m pip check",
    "conda": "conda",
    "conda_install": "conda install -c conda-forge",
    "from_source": "--force-reinstall --no-deps --no-build-isolation --no-cache-dir",
    "opdoctor_again": "opdoctor check",
    "opdoctor_report": "opdoctor report",
    "opdoctor_build": "opdoctor build <op>",
    "build_variables": "DS_BUILD_<OP>=1",
    "same_deepspeed": "deepspeed",
    "config_file": "the DeepSpeed config",
    "accelerator_variable": "",
    "arch_variable": "",
}


def _unfilled(template: str) -> str:
    def stand_in(match: re.Match[str]) -> str:
        return _STAND_INS.get(match[1], f"<{match[1].replace('_', ' ')}>")

    return re.sub(r"(?<!\$)\{([a-z_]+)\}", stand_in, template)


def _remedy(template: RemedyTemplate) -> dict[str, Any]:
    install = template.install and packages.install_command("apt", template.install)
    lines = [*([install] if install else []), *template.commands]
    lines += (f"unset {name}" for name in template.unset)
    lines += (f"export {name}={value}" for name, value in template.set.items())
    lines += (f"export {name}={value}:${name}" for name, value in template.prepend.items())
    lines += (f"export {name}=${name}:{value}" for name, value in template.append.items())
    return {
        "summary": _unfilled(template.summary),
        "scope": template.scope.value,
        "commands": [_unfilled(line) for line in lines],
        "cost": template.cost,
    }


def page(cause: Cause) -> dict[str, Any]:
    examples = [s.like.splitlines()[-1].strip() for s in signatures() if s.cause == cause.id]
    guessed = (s for s in symptoms() if any(guess.cause == cause.id for guess in s.guesses[:1]))
    examples += (f"{s.signal}: {s.means}" if s.signal else s.means for s in guessed)
    remedies = {remedy["summary"]: remedy for remedy in map(_remedy, cause.remedies)}
    return {
        "id": cause.id,
        "title": cause.title,
        "consequence": cause.consequence,
        "looks_like": list(dict.fromkeys(examples)),
        "tell_apart": cause.tell_apart,
        "remedies": list(remedies.values()),
        "confirm": f"opdoctor {cause.confirm}",
    }


def _lines(about: dict[str, Any], width: int) -> Iterator[str]:
    yield from hanging(f"{bold(about['id'])}: ", about["title"], width)
    yield from field("Consequence", about["consequence"], width)
    for number, example in enumerate(about["looks_like"][:_MOST_EXAMPLES]):
        yield from field("" if number else "Looks like", example, width, faint=True)
    if about["tell_apart"]:
        yield from field("It is this if", about["tell_apart"], width)
    for number, remedy in enumerate(about["remedies"][:_MOST_REMEDIES]):
        label = "Workaround" if remedy["cost"] else "Or" if number else "Fix"
        cost = f" Cost: {remedy['cost']}" if remedy["cost"] else ""
        yield from field(label, f"{remedy['summary']}.{cost}", width)
        yield from commands(remedy["commands"])
    yield from field("Confirm", "On the machine, run:", width)
    yield from commands([about["confirm"]])
    yield ""
    hint = "`opdoctor fix --suggest` picks among these, and fills them in."
    yield from hanging("", hint, width, faint=True)


def render_cause(cause: str, format_name: str, *, width: int = 80, colour: bool = False) -> str:
    about = page(causes()[cause])
    if format_name == "json":
        return json.dumps({"schema_version": SCHEMA_VERSION, **about}, indent=2) + "\n"
    text = joined(_lines(about, width), colour=colour and format_name == "text")
    return f"```text\n{text}```\n" if format_name == "markdown" else text


def render_cause_list(format_name: str, *, width: int = 80, colour: bool = False) -> str:
    if format_name == "json":
        pages = [page(cause) for cause in causes().values()]
        return json.dumps({"schema_version": SCHEMA_VERSION, "causes": pages}, indent=2) + "\n"
    if format_name == "markdown":
        rows = (f"| `{c.id}` | {c.title} | {c.consequence} |\n" for c in causes().values())
        header = "| Id | Problem | Consequence |\n| --- | --- | --- |\n"
        return header + "".join(rows).replace("$", "\\$")
    column = max(map(len, causes())) + 2
    entries = (hanging(bold(c.id.ljust(column)), c.title, width) for c in causes().values())
    return joined((line for entry in entries for line in entry), colour=colour)
