"""What a log states about DeepSpeed, above all through ds_report."""

import re

from opdoctor.logs.facts import UNKNOWN_VERSION
from opdoctor.logs.reading import Reading
from opdoctor.model.facts import Facts
from opdoctor.model.origin import Origin, Source
from opdoctor.model.released import DeepSpeed
from opdoctor.providers.deepspeed import releases
from opdoctor.rules.log.subject import binary_owners

# An egg in site-packages, such as deepspeed-0.14.0-py3.9.egg, was built from a checkout.
_OF_AN_INSTALLER = re.compile(r"(site|dist)-packages[/\\](?!deepspeed-)|[/\\](pip-|uv[/\\])")
_BY_CLASS = {
    "Adam": "cpu_adam",
    **{f"CPU{n}": f"cpu_{n.lower()}" for n in ("Adam", "Lion", "Adagrad")},
}


def op_rows(reading: Reading) -> dict[str, tuple[bool, bool]]:
    """ds_report's table: whether each op is prebuilt, and whether it says OKAY."""
    rows: dict[str, tuple[bool, bool]] = {}
    for row, _ in reading.found("op_row"):
        rows.setdefault(row.split()[0], ("[YES]" in row, "[OKAY]" in row))
    return rows


def _deepspeed(reading: Reading) -> DeepSpeed | None:
    version, rows, site = reading.value("deepspeed"), op_rows(reading), reading.value("site")
    if not (version or rows):
        return None
    built_with = [reading.value(name) for name in ("built_with_torch", "built_with_cuda")]
    return DeepSpeed(
        version or UNKNOWN_VERSION,
        f"{site}/deepspeed" if site else "",
        recorded_ops=tuple(sorted(rows)),
        prebuilt_ops=tuple(sorted(name for name, (prebuilt, _) in rows.items() if prebuilt)),
        built_with_torch=None if built_with[0] == "0.0" else built_with[0],
        built_with_cuda=None if built_with[1] == "0.0" else built_with[1],
    )


def _origins(reading: Reading) -> dict[str, Origin]:
    """Finds DeepSpeed's origin if it is a checkout, since no other kind shows in a log."""
    folders = (folder for folder, _ in reading.found("deepspeed_folder"))
    folder = next((folder for folder in folders if not _OF_AN_INSTALLER.search(folder)), None)
    origin = Origin("deepspeed", reading.value("deepspeed"), Source.UNRECORDED, folder)
    return {"deepspeed": origin} if folder else {}


def facts_in(reading: Reading) -> Facts:
    return Facts(
        deepspeed=reading.fact(_deepspeed(reading), "deepspeed", "op_row"),
        origins=reading.fact(_origins(reading), "deepspeed_folder"),
    )


def _op(reading: Reading) -> str | None:
    found = reading.found("op")
    # Of the ops that were merely loaded, the last is nearest to the failure.
    name = found[-1 if "extension module" in found[0][1].text else 0][0] if found else ""
    name = _BY_CLASS.get(name, name)
    return name if releases.is_known_op(name) or name in op_rows(reading) else None


def subject_in(reading: Reading, text: str) -> dict[str, str]:
    details = {"importing": "deepspeed"} if "/deepspeed/" in text else {}
    if any(not owner.startswith("deepspeed") for owner in binary_owners(text)):
        return details
    op = _op(reading)
    came_with_it = re.search(r"deepspeed[./]ops\S*_op\b|DeepSpeed ops were compiled", text)
    if op or came_with_it or reading.value("deepspeed"):
        details["provider"] = "deepspeed"
    if op:
        details["ops"] = op
    if came_with_it or op_rows(reading).get(op or "", (False,))[0]:
        details["installed"] = "no" if "No module named" in text else "prebuilt"
    elif op and reading.value("cache"):
        details["installed"] = "cached"
    return details
