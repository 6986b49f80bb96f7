"""Plans and loads the canary, a small extension."""

from __future__ import annotations

from ...workers.channel import Channel, WrongResult
from ...workers.loading import import_file, start_as_a_job
from ...workers.mappings import mapped_libraries
from . import jit

_NAME = "opdoctor_canary"


def plan(channel: Channel, source: str) -> None:
    def load() -> None:
        from torch.utils import cpp_extension

        cpp_extension.load(name=_NAME, sources=[source])

    channel.step("preflight", "a test extension")
    channel.report(**jit.plan(load))


def run(channel: Channel, folder: str) -> None:
    start_as_a_job(channel, torch=True, gpu=False)
    channel.report(libraries=mapped_libraries())
    channel.step("load")
    module = import_file(_NAME, f"{folder}/{_NAME}.so")
    channel.step("run")
    message = "longer than a short string's own buffer"
    echoed = module.echo(message)
    if message not in str(echoed):
        raise WrongResult(f"a string came back from libc10 as {echoed!r}")
