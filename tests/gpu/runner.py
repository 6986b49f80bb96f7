"""Runs the GPU tests, each command and the optimizer's benchmark, and prints one summary."""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tests.gpu import dependencies
from tests.gpu.steps import ROOT, steps, write_inputs

MOST_SECONDS = 465  # which leaves room to stop the last step within eight minutes
LINES_OF_A_FAILURE = 40
DESCRIBE = """
import platform, torch
print(f"Python {platform.python_version()}, torch {torch.__version__}, ", end="")
print(f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}")
"""
HOW_TO_FETCH = "`tests/gpu/run --fetch` downloads them into the tree, on a machine with a network"


@dataclass(frozen=True)
class Result:
    name: str
    word: str  # passed, FAILED or not run
    note: str
    seconds: float = 0
    output: str = ""


def execute(command, seconds, folder, environment):
    """Gives the exit status, or None if it took too long, and the output."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        child = subprocess.Popen(
            command, cwd=folder, env=environment, start_new_session=True, **streams
        )
        try:
            status = child.wait(max(seconds, 0))
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        output.seek(0)
        return status, output.read()


def run_step(step, deadline, folder, environment):
    started = time.monotonic()
    if missing := [module for module in step.needs if not find_spec(module)]:
        return Result(step.name, "not run", f"needs {' and '.join(missing)}")
    ends = min(deadline, started + step.seconds)
    status, output = 0, ""
    for command in ([sys.executable, "-c", step.first] if step.first else None, step.command):
        if command and status == 0:
            status, output = execute(command, ends - time.monotonic(), folder, environment)
    seconds, proof = time.monotonic() - started, re.search(step.shows, output, re.M)
    if status is None and ends == deadline:
        return Result(step.name, "not run", "the eight minutes were over", seconds)
    if status in step.statuses and proof:
        note, shown = ("", output) if step.in_full else (proof[0].strip()[:70], "")
        return Result(step.name, "passed", note, seconds, shown)
    why = "it did not end" if status is None else f"exit status {status}"
    why += f", and no line fits {step.shows}" if status in step.statuses else ""
    ending = output if step.in_full else "\n".join(output.splitlines()[-LINES_OF_A_FAILURE:])
    return Result(step.name, "FAILED", why, seconds, ending)


def summary(machine, results):
    """Markdown, with secrets and names masked."""
    from opdoctor.render.printable import printable
    from opdoctor.render.redaction import redacted_tree

    failed, left = (sum(r.word == word for r in results) for word in ("FAILED", "not run"))
    verdict = "FAIL" if failed else "INCOMPLETE" if left else "PASS"
    seconds = sum(result.seconds for result in results)
    lines = [
        f"{verdict}: {len(results) - failed - left} passed, {failed} failed and {left} not run, in {seconds:.0f} s",
        machine.strip(),
        "",
        *(f"{r.word:8}{r.seconds:4.0f} s  {r.name}  {r.note}".rstrip() for r in results),
    ]
    for result in (result for result in results if result.output):
        lines += ["", f"== {result.name}", *result.output.splitlines()]
    text = "\n".join(map(printable, redacted_tree(lines, (), names=True)))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _run_in(folder, anyway):
    deadline, site = time.monotonic() + MOST_SECONDS, folder / "site"
    site.mkdir()
    missing = dependencies.supply(site)
    if needed := [name for module, name in missing.items() if module in dependencies.FOR_OPDOCTOR]:
        sys.exit(f"{sys.executable} lacks {', '.join(needed)}. {HOW_TO_FETCH}.")
    if missing:
        print(f"Some steps need {', '.join(missing.values())}. {HOW_TO_FETCH}.", file=sys.stderr)
    sys.path.append(str(site))
    path = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")]), str(site)]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(path),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "TORCH_EXTENSIONS_DIR": str(folder / "torch_extensions"),
    }
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    environment["PATH"] += f"{os.pathsep}{toolkit}/bin"  # the tests look for nvcc only there
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):  # or opdoctor would examine that environment
        if os.path.realpath(environment.get(name, sys.prefix)) != os.path.realpath(sys.prefix):
            del environment[name]
    status, machine = execute([sys.executable, "-c", DESCRIBE], 120, folder, environment)
    if status != 0:
        machine = f"torch has no GPU here: {['no answer', *machine.splitlines()][-1]}"
        if not anyway:
            sys.exit(f"{machine}\nSet PYTHON to an interpreter whose torch has one.")
    write_inputs(folder)
    results = []
    for step in steps():
        print(f"{step.name} ...", file=sys.stderr, flush=True)
        results.append(run_step(step, deadline, folder, environment))
    print(summary(machine, results))
    return int(any(result.word == "FAILED" for result in results))


def main():
    parser = argparse.ArgumentParser("tests/gpu/run", description=__doc__)
    parser.add_argument(
        "--fetch", action="store_true", help="only download the packages that may be missing"
    )
    parser.add_argument("--anyway", action="store_true", help="go on if torch has no GPU")
    options = parser.parse_args()
    if options.fetch:
        return dependencies.fetch()
    with tempfile.TemporaryDirectory(prefix="opdoctor-gpu-") as folder:
        try:
            return _run_in(Path(folder), options.anyway)
        except KeyboardInterrupt:
            return 130


if __name__ == "__main__":
    sys.exit(main())
