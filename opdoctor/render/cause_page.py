"""The catalogue's own words on a cause, with no machine to fill them in."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from opdoctor.knowledge import packages
from opdoctor.knowledge.catalogue import Cause, RemedyTemplate, causes
from opdoctor.knowledge.files import read
from opdoctor.knowledge.log_reading import symptoms
from opdoctor.knowledge.signatures import Signature, signatures
from opdoctor.model.report import SCHEMA_VERSION
from opdoctor.render.layout import bold, commands, field, hanging, joined

_MOST_EXAMPLES = 4
_REINSTALL = "python -m pip install --force-reinstall"
_FROM_SOURCE = f"{_REINSTALL} --no-deps --no-build-isolation --no-cache-dir"
_STAND_INS = {
    "sudo": "sudo ",
    "pip_install": "python -m pip install",
    "pip_check": "python -m pip check",
    "conda": "conda",
    "conda_install": "conda install -c conda-forge",
    "rebuild_deepspeed": f"{_FROM_SOURCE} deepspeed==<its version>",
    "rebuild_package": f"{_FROM_SOURCE} <the package's sources>",
    "reinstall_deepspeed": f"{_REINSTALL} --no-deps deepspeed==<its version>",
    "reinstall_package": f"{_REINSTALL} --no-deps <the same package and version>",
    "reinstall_torch": f"{_REINSTALL} torch==<its version> --index-url <its index>",
    "upgrade_deepspeed": "python -m pip install --upgrade deepspeed",
    "opdoctor_again": "opdoctor check",
    "opdoctor_again_for_cuda": "opdoctor check --accelerator cuda",
    "opdoctor_again_with_no_device": "opdoctor check --accelerator cuda --no-device",
    "opdoctor_again_with_more_time": "opdoctor check --timeout <seconds>",
    "opdoctor_report": "opdoctor report",
    "opdoctor_build": "opdoctor build <op>",
    "build_variables": "DS_BUILD_<OP>=1",
    "config_file": "the DeepSpeed config",
    "accelerator_variable": "",
    "arch_variable": "",
}


def _unfilled(template: str) -> str:
    def stand_in(match: re.Match[str]) -> str:
        return _STAND_INS.get(match[1], f"<{match[1].replace('_', ' ')}>")

    return re.sub(r"(?<!\$)\{([a-z_]+)\}", stand_in, template)


def _in_words(conditions: Iterable[str]) -> list[str]:
    table = read("conditions.toml")
    return [table["words"][name] for name in conditions if name not in table["unspoken"]]


def _applies(template: RemedyTemplate, cause: Cause) -> str | None:
    """Such as `if this is a Slurm cluster, unless you are inside a Slurm job`."""
    when = " and ".join(_in_words(template.when))
    # An exception that has an entry of its own is not repeated under every other special case.
    entries = {other.when for other in cause.remedies if when and not other.unless}
    unless = " or ".join(_in_words(name for name in template.unless if (name,) not in entries))
    return ", ".join(filter(None, (when and f"if {when}", unless and f"unless {unless}"))) or None


def _remedy(template: RemedyTemplate, cause: Cause) -> dict[str, Any]:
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
        "applies": _applies(template, cause),
    }


def _example(signature: Signature) -> str:
    lines = signature.like.splitlines()
    return next((line for line in lines if re.search(signature.line, line)), lines[-1]).strip()


def _generality(template: RemedyTemplate) -> tuple[bool, bool]:
    """Fixes come first, and among them those that need no special circumstances."""
    return template.inquiry or bool(template.cost), bool(_in_words(template.when))


def page(cause: Cause) -> dict[str, Any]:
    # What only a trial prints is nothing that a reader has met.
    own = sorted((s for s in signatures() if s.cause == cause.id), key=lambda s: s.only == "trials")
    examples = [_example(signature) for signature in own]
    guessed = (s for s in symptoms() if any(guess.cause == cause.id for guess in s.guesses[:1]))
    examples += (f"{s.signal}: {s.means}" if s.signal else s.means for s in guessed)
    filled = (_remedy(template, cause) for template in sorted(cause.remedies, key=_generality))
    remedies = {(remedy["summary"], remedy["applies"]): remedy for remedy in filled}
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
    for number, remedy in enumerate(about["remedies"]):
        label = "Workaround" if remedy["cost"] else "Or" if number else "Fix"
        cost = f" Cost: {remedy['cost']}" if remedy["cost"] else ""
        if applies := remedy["applies"]:
            yield from field(label, f"{applies[0].upper()}{applies[1:]}:", width, faint=True)
        yield from field("" if applies else label, f"{remedy['summary']}.{cost}", width)
        yield from commands(remedy["commands"])
    yield from field("Confirm", "On the machine, run:", width)
    yield from commands([about["confirm"]])
    yield ""
    hint = "`opdoctor fix --suggest` picks among these, and fits them to your installation."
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
