"""Which op or package a log's failure is about, as the details that remedies go by."""

from __future__ import annotations

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name

from opdoctor.knowledge import distributions
from opdoctor.logs.facts import op_rows
from opdoctor.logs.reading import Reading
from opdoctor.providers.deepspeed import releases

# Only those whose name on PyPI is known. A guess could install a stranger's package.
_PACKAGES = {"flash_attn": "flash-attn", "xformers": "xformers", "vllm": "vllm"}
_BY_CLASS = {
    "Adam": "cpu_adam",
    "CPUAdam": "cpu_adam",
    "CPULion": "cpu_lion",
    "CPUAdagrad": "cpu_adagrad",
}
_OTHER_BINARY = re.compile(r"(?:site|dist)-packages[/\\](?!deepspeed|torch/)(\w+)\S*\.(?:so|pyd)\b")


def _op(reading: Reading) -> str | None:
    found = reading.found("op")
    # Of the ops that were merely loaded, the last is nearest to the failure.
    name = found[-1 if "extension module" in found[0][1].text else 0][0] if found else ""
    name = _BY_CLASS.get(name, name)
    return name if releases.is_known_op(name) or name in op_rows(reading) else None


def _failed_request(reading: Reading) -> str | None:
    """What the installer was asked for last, if that is a known name from an index."""
    last = "".join(value for value, _ in reading.found("requested")[-1:])
    match = re.fullmatch(r"([\w.-]+)([=<>~!]=[\w.]+)?", last)
    return last if match and distributions.is_public(canonicalize_name(match[1])) else None


def subject(reading: Reading, texts: Iterable[str]) -> dict[str, str]:
    """`texts` are the finding's own lines and frames."""
    text = "\n".join(texts)
    details = {name: value for name in ("port", "ssh_host") if (value := reading.value(name))}
    if requested := _failed_request(reading):
        details["requested"] = requested
    if root := reading.value("cache"):
        details["cache_root"] = root
    if "/deepspeed/" in text:
        details["importing"] = "deepspeed"
    if re.search("torch_extensions|extensions root|cpp_extension|file_baton", text):
        details["cache"] = "torch"
    op = _op(reading)
    if (binary := _OTHER_BINARY.search(text)) and "torch_extensions" not in text:
        package = next((v for k, v in _PACKAGES.items() if binary[1].startswith(k)), None)
        return {**details, "provider": "package", "ops": package} if package else details
    came_with_it = re.search(r"deepspeed[./]ops\S*_op\b|DeepSpeed ops were compiled", text)
    if op or came_with_it or reading.value("deepspeed"):
        details["provider"] = "deepspeed"
    if op:
        details["ops"] = op
    if came_with_it or op_rows(reading).get(op or "", (False,))[0]:
        details["installed"] = "no" if "No module named" in text else "prebuilt"
    elif op and root:
        details["installed"] = "cached"
    return details
