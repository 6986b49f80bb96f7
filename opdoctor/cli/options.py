"""The options that commands share, so that each is spelled and checked alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from opdoctor.knowledge import cuda
from opdoctor.model.arch import Arch
from opdoctor.model.request import DEEPSPEED_ACCELERATORS
from opdoctor.model.trial import Provider

Command = TypeVar("Command", bound=Callable[..., Any])

_LONGEST_TIMEOUT = 7 * 24 * 3600


def _archs(_: click.Context, __: click.Parameter, text: str | None) -> tuple[Arch, ...]:
    try:
        return () if text is None else cuda.parse_arch_list(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def _timeout(_: click.Context, __: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds <= _LONGEST_TIMEOUT:
        raise click.BadParameter(f"give a number of seconds above 0 and up to {_LONGEST_TIMEOUT}")
    return seconds


def _all_of(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


# Each is passed on as the Request field of the same name.
request_options = _all_of(
    click.option(
        "--provider",
        type=click.Choice([Provider.BUNDLED.value, Provider.DEEPSPEED.value]),
        callback=lambda _, __, name: name and Provider(name),
        help="Only this provider's ops.",
    ),
    click.option(
        "--accelerator",
        type=click.Choice(["auto", *DEEPSPEED_ACCELERATORS, "rocm"], case_sensitive=False),
        callback=lambda _, __, name: None if name == "auto" else name,
        metavar="auto|cpu|cuda|...",
        help="What the job will run on. Default: DS_ACCELERATOR, else detection.",
    ),
    click.option(
        "--arch",
        "archs",
        callback=_archs,
        metavar="LIST",
        help='GPU architectures to build for, such as "8.0;9.0". Default: TORCH_CUDA_ARCH_LIST, '
        "else the visible GPUs.",
    ),
    click.option(
        "--no-device",
        is_flag=True,
        help="This machine only builds: expect no GPU, and pass a GPU op once it loads.",
    ),
    click.option(
        "--python",
        metavar="PATH",
        help="The interpreter or environment to examine. Default: the active venv or conda "
        "environment, else opdoctor's own.",
    ),
    click.option(
        "--timeout",
        type=float,
        callback=_timeout,
        metavar="SECONDS",
        help="How long one probe or trial may take before it counts as a hang.",
    ),
)

output_options = _all_of(
    click.option(
        "--format",
        "format_name",
        type=click.Choice(["text", "json", "markdown"]),
        default="text",
        help="Default: text.",
    ),
    click.option(
        "--redact/--no-redact",
        default=None,
        help="Remove user and host names. Default: only from markdown. Secrets always go.",
    ),
    click.option("-o", "--output", metavar="FILE", help="Write the result to FILE, not stdout."),
)
