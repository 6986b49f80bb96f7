"""Times the bundled CPU Adam."""

from __future__ import annotations

import platform

from opdoctor.children.tasks import Deadline
from opdoctor.children.worker import run_worker
from opdoctor.model.facts import NOT_PROBED, Fact, Throughput, known, unknown
from opdoctor.model.trial import Failure, Observations, Provider
from opdoctor.model.units import short_count
from opdoctor.trials.bench import Bench
from opdoctor.trials.bundled import recipes
from opdoctor.trials.bundled.builder import build

_SECONDS = 120
_LENGTH, _BYTES_EACH = 64_000_000, 16


def _threads(bench: Bench) -> int:
    wanted, cpu = bench.facts.variable("OMP_NUM_THREADS") or "", bench.facts.cpu.value
    cores = cpu.usable_cores if cpu else 1
    return min(cores, int(wanted) or cores) if wanted.isdecimal() else cores


def measure_speed(bench: Bench, observed: Observations) -> Fact[Throughput]:
    """To be run after all other trials, which would slow it down."""
    compiler, memory = bench.facts.compiler.value, bench.facts.memory.value
    kernels = (t for t in observed.trials if t.key == (Provider.BUNDLED, "cpu_adam"))
    if not (compiler and bench.python and any(t.part == "kernel" and t.proven for t in kernels)):
        return NOT_PROBED
    length = min(_LENGTH, memory.available // 4 // _BYTES_EACH) if memory else _LENGTH
    deadline, threads = Deadline(bench.request.time_for(_SECONDS)), _threads(bench)
    bench.progress("cpu_adam", "timing")
    try:
        recipe = recipes.cpu_optimizers(compiler, platform.machine())
        library = build(bench.supervisor, recipe, deadline)
        if isinstance(library, Failure):
            return unknown(library.last_words)
        arguments = {"library": str(library), "length": length, "threads": threads}
        reply = run_worker(bench.supervisor, bench.python, "bundled_cpu.speed", arguments, deadline)
    finally:
        bench.progress("cpu_adam", None)
    if reply.failure:
        return unknown(reply.failure.last_words)
    measured = Throughput(round(length / reply.data["seconds"]), threads, reply.data["variant"])
    return known(measured, f"the bundled kernel on {short_count(length)} bf16 parameters")
