"""Times `opdoctor report` beside `ds_report`, interleaved, each run from empty caches.

    python benchmarks/report_speed.py ENV [--rounds N] [-- OPTIONS FOR BOTH REPORTS]

ENV is an environment with torch and DeepSpeed. Variables such as DS_ACCELERATOR reach both tools.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def measure(command: list[str], environment: Path) -> tuple[float, int]:
    """Seconds, and the peak memory in bytes of the command's own process."""
    with tempfile.TemporaryDirectory() as cache:
        path = f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"
        variables = {**os.environ, "XDG_CACHE_HOME": cache, "TRITON_CACHE_DIR": cache, "PATH": path}
        variables.pop("TORCH_EXTENSIONS_DIR", None)
        started, peak = time.perf_counter(), 0
        child = psutil.Popen(
            command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.01)
        if child.returncode:
            sys.exit(f"{' '.join(command)} exited with {child.returncode}")
        return time.perf_counter() - started, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_intermixed_args()
    environment = arguments.environment.absolute()
    report = [sys.executable, "-m", "opdoctor", "report", "--python", str(environment)]
    commands = {
        "ds_report": [str(environment / "bin/ds_report")],
        "opdoctor report --quick": [*report, "--quick", *arguments.options],
        "opdoctor report": [*report, *arguments.options],
    }

    # The first round only warms the page cache.
    rounds = [
        {name: measure(command, environment) for name, command in commands.items()}
        for _ in range(arguments.rounds + 1)
    ][1:]
    print(
        f"{'median of ' + str(len(rounds)):24} {'seconds':>8} {'ratio':>6} {'range':>12} {'MB':>5}"
    )
    for name in commands:
        seconds = statistics.median(one[name][0] for one in rounds)
        ratios = [one[name][0] / one["ds_report"][0] for one in rounds]
        spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
        megabytes = max(one[name][1] for one in rounds) / 1e6
        ratio = statistics.median(ratios)
        print(f"{name:24} {seconds:8.2f} {ratio:6.2f} {spread:>12} {megabytes:5.0f}")


if __name__ == "__main__":
    main()
