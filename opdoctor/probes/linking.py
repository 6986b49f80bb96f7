"""Facts that only a real compile and link can establish."""

import re

from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.model.facts import Compiler, Fact, absent, known, unknown

_PLAIN = '#include <cstdio>\n#include <new>\nint* probe() { return new int(std::puts("")); }\n'
_OPENMP = """#include <omp.h>
int probe() {
    int threads = 0;
#pragma omp parallel reduction(+ : threads)
    threads += omp_in_parallel();
    return threads;
}
"""
_LIBAIO = "#include <libaio.h>\nint probe(io_context_t c) { return io_submit(c, 0, 0); }\n"
_SHORTAGE = re.compile(
    "No space left|quota exceeded|Cannot allocate memory|memory exhausted|out of memory"
    "|Killed signal|Resource temporarily unavailable|Too many open files"
)


def _links(
    supervisor: Supervisor, compiler: Compiler, deadline: Deadline, source: str, *flags: str
) -> Fact[bool]:
    folder = supervisor.folder("probe")
    (folder / "probe.cpp").write_text(source)
    arguments = ("-shared", "-fPIC", "probe.cpp", "-o", "probe.so", *flags)
    outcome = supervisor.run((*compiler.command, *arguments), deadline, cwd=folder)
    # The probes run at once, so any one of them may be the one that finds the disk full.
    ran_short = source is not _PLAIN and not outcome.ok and _SHORTAGE.search(outcome.output)
    if outcome.timed_out or outcome.signal or ran_short:
        return unknown(f"the test build failed: {outcome.complaint}")
    if not outcome.ok:
        return absent(outcome.complaint)
    if not (folder / "probe.so").exists():
        return absent("the compiler reported success and wrote no file")
    return known(True, "compiled and linked")


def probe_plain(supervisor: Supervisor, compiler: Compiler, deadline: Deadline) -> Fact[bool]:
    return _links(supervisor, compiler, deadline, _PLAIN)


def probe_openmp(supervisor: Supervisor, compiler: Compiler, deadline: Deadline) -> Fact[bool]:
    return _links(supervisor, compiler, deadline, _OPENMP, "-fopenmp")


def probe_libaio(supervisor: Supervisor, compiler: Compiler, deadline: Deadline) -> Fact[bool]:
    # Without -z defs, a shared library links although io_submit is unresolved.
    return _links(supervisor, compiler, deadline, _LIBAIO, "-laio", "-Wl,-z,defs")
