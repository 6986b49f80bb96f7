"""Times the bundled CPU Adam."""

import platform
from collections.abc import Sequence

from opdoctor.model.facts import NOT_PROBED, Fact, Throughput, known, unknown
from opdoctor.model.text import short_count
from opdoctor.model.trial import Failure, Trial
from opdoctor.providers.bundled import recipes
from opdoctor.providers.bundled.builder import build
from opdoctor.trials.context import Context

_SECONDS = 120
_LENGTH, _BYTES_EACH = 64_000_000, 16


def _threads(context: Context) -> int:
    wanted, cpu = context.facts.variable("OMP_NUM_THREADS") or "", context.facts.cpu.value
    cores = cpu.usable_cores if cpu else 1
    return min(cores, int(wanted) or cores) if wanted.isdecimal() else cores


def measure_speed(context: Context, trials: Sequence[Trial]) -> Fact[Throughput]:
    """Times the kernel. No other trial may run meanwhile, since it would slow that down."""
    compiler, memory = context.facts.compiler.value, context.facts.memory.value
    kernels = (t for t in trials if t.op == "cpu_adam")
    if not (compiler and context.python and any(t.part == "kernel" and t.proven for t in kernels)):
        return NOT_PROBED
    length = min(_LENGTH, memory.available // 4 // _BYTES_EACH) if memory else _LENGTH
    deadline, threads = context.deadline(_SECONDS), _threads(context)
    context.progress("cpu_adam", "timing")
    try:
        recipe = recipes.cpu_optimizers(compiler, platform.machine())
        library = build(context.supervisor, recipe, deadline)
        if isinstance(library, Failure):
            return unknown(library.last_words)
        arguments = {"library": str(library), "length": length, "threads": threads}
        reply = context.run(
            "providers.bundled.worker.cpu.speed",
            arguments,
            deadline,
        )
    finally:
        context.progress("cpu_adam", None)
    if reply.failure:
        return unknown(reply.failure.last_words)
    measured = Throughput(round(length / reply.data["seconds"]), threads, reply.data["variant"])
    return known(measured, f"the bundled kernel on {short_count(length)} bf16 parameters")
