"""Values for remedies: the programs and package names to use in this environment."""

from __future__ import annotations

import shutil
from collections.abc import Mapping

from opdoctor.model import versions
from opdoctor.model.arch import arch_list
from opdoctor.model.facts import Facts
from opdoctor.model.request import Depth, Request
from opdoctor.model.trial import Provider
from opdoctor.model.units import exact_count
from opdoctor.remedies.shell import Words, words
from opdoctor.remedies.situation import Situation, Value


def sudo(here: Situation) -> str:
    host = here.facts.host.value
    return Words("" if host and host.is_root else "sudo ")


def _pip(here: Situation, command: str) -> str | None:
    python = here.facts.python.value
    if python is None:
        return None
    # uv makes environments that have no pip.
    if python.kind == "venv" and "pip" not in (here.facts.packages.value or {"pip": ""}):
        return words("uv", "pip", command, "--python", python.executable)
    return words(python.executable, "-m", "pip", command)


def pip_install(here: Situation) -> str | None:
    return _pip(here, "install")


def pip_check(here: Situation) -> str | None:
    return _pip(here, "check")


def conda(here: Situation) -> str:
    path = here.facts.variable("PATH") or ""
    found = (name for name in ("conda", "mamba", "micromamba") if shutil.which(name, path=path))
    return next(found, "conda")


def conda_install(here: Situation) -> str | None:
    python = here.facts.python.value
    if python is None or python.kind != "conda":
        return None
    return words(conda(here), "install", "-y", "-p", python.prefix, "-c", "conda-forge")


def conda_triple(here: Situation) -> str:
    host = here.facts.host.value
    return f"{host.machine if host else 'x86_64'}-conda-linux-gnu"


def conda_gxx(here: Situation) -> str:
    host, toolkit = here.facts.host.value, here.facts.toolkit
    package = "gxx_linux-aarch64" if host and host.machine == "aarch64" else "gxx_linux-64"
    limit = toolkit.max_gcc if toolkit and here.facts.on_cuda else None
    return f"{package}={limit}" if limit else package


def _options(options: Mapping[str, object]) -> list[str]:
    """A value that starts with a dash would pass for an option."""
    given = ((name, str(value)) for name, value in options.items() if value)
    pairs = ([f"{name}={value}"] if value[0] == "-" else [name, value] for name, value in given)
    return [word for pair in pairs for word in pair]


def _python_option(facts: Facts, request: Request) -> list[str]:
    python = facts.python.value
    return _options({"--python": request.python and python and python.executable})


def check_command(facts: Facts, request: Request) -> str:
    """The `opdoctor check` that asks what this request did."""
    implied = request.provider is Provider.DEEPSPEED or request.provider is None
    options = {
        "--config": request.config and request.config.path,
        "--params": request.params and exact_count(request.params),
        "--gpus": request.gpus,
        "--nodes": request.nodes,
        "--provider": None if implied else Provider.BUNDLED.value,
        "--accelerator": request.accelerator,
        "--arch": arch_list(request.archs),
        "--timeout": request.timeout and f"{request.timeout:g}",
    }
    flags = {"--no-device": request.no_device, "--strict": request.strict}
    return words(
        *("opdoctor", "check"),
        *(word for op in request.ops for word in ("--op", op)),
        *_options(options),
        *(flag for flag, is_set in flags.items() if is_set),
        *(word for cause in dict.fromkeys(request.ignore) for word in ("--ignore", cause)),
        *_python_option(facts, request),
    )


def opdoctor_report(here: Situation) -> str:
    return words("opdoctor", "report", *_python_option(here.facts, here.request))


def opdoctor_again(here: Situation) -> str:
    is_check = here.request.depth is Depth.CHECK
    return check_command(here.facts, here.request) if is_check else opdoctor_report(here)


def opdoctor_build(here: Situation) -> str:
    request, details = here.request, here.finding.details
    options = {
        "--provider": details.get("provider") if here.facts.deepspeed.value else None,
        "--accelerator": request.accelerator,
        "--arch": arch_list(request.archs),
    }
    ops = details.get("ops", "--all").split()
    return words(
        "opdoctor", "build", *ops, *_options(options), *_python_option(here.facts, request)
    )


def longer_timeout(here: Situation) -> str:
    return str(max(600, round(4 * float(here.finding.details.get("seconds", 0)))))


def higher_open_files(here: Situation) -> str | None:
    limits = here.facts.limits.value
    if limits is None or limits.open_files == limits.open_files_hard:
        return None
    return str(min(limits.open_files_hard or 65536, 65536))


def python_version(here: Situation) -> str | None:
    python = here.facts.python.value
    return versions.major_minor(python.version) if python and python.version else None


def python_digits(here: Situation) -> str | None:
    version = python_version(here)
    return version and version.replace(".", "")


def python_prefix(here: Situation) -> str | None:
    return here.facts.python.value.prefix if here.facts.python.value else None


def compiler_major(here: Situation) -> str | None:
    compiler = here.facts.compiler.value
    return str(versions.major(compiler.version)) if compiler and compiler.version else None


def max_gcc(here: Situation) -> str | None:
    toolkit = here.facts.toolkit
    return str(toolkit.max_gcc) if toolkit and toolkit.max_gcc else None


VALUES: tuple[Value, ...] = (
    *(sudo, pip_install, pip_check, conda, conda_install, conda_gxx, conda_triple),
    *(opdoctor_again, opdoctor_report, opdoctor_build, longer_timeout, higher_open_files),
    *(python_version, python_digits, python_prefix, compiler_major, max_gcc),
)
