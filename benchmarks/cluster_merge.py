"""Times the merging of many recorded node reports, a few of which are odd.

python benchmarks/cluster_merge.py [--nodes N] [--show]
"""

from __future__ import annotations

import argparse
import json
import random
import time
from pathlib import Path
from typing import Any

from opdoctor.cluster.launch import Launch
from opdoctor.cluster.messages import Checked, read
from opdoctor.cluster.report import NodeResults, cluster_report
from opdoctor.cluster.rounds import Loss
from opdoctor.cluster.store import parsed
from opdoctor.model.request import Command, Request
from opdoctor.render.cluster import render_cluster

RECORDED = Path(__file__).parents[1] / "tests/samples/reports"


def recorded(name: str) -> dict[str, Any]:
    return dict(json.loads((RECORDED / f"node-{name}.json").read_text()))


def messages(nodes: int) -> dict[int, str]:
    """As they come from the store. No two nodes have quite the same memory."""
    chance = random.Random(0)
    odd = dict(
        zip(chance.sample(range(nodes), 9), ["small-shm", "no-compiler", ""] * 3, strict=True)
    )
    sent = {}
    for node in range(nodes):
        if name := odd.get(node, "healthy"):
            report = recorded(name)
            report["facts"]["memory"]["value"]["total"] += chance.randrange(1 << 26)
            if node % 300 == 299:
                report["facts"]["torch"]["value"]["version"] = "2.12.1"
            sent[node] = json.dumps({"report": report, "gpus": 0})
    return sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1024)
    parser.add_argument("--show", action="store_true", help="print the merged report")
    options = parser.parse_args()
    nodes, sent = options.nodes, messages(options.nodes)
    names = tuple(f"gpu{node + 1:04}" for node in range(nodes))
    launch = Launch("srun", nodes, 0, names[0], 29500, nodes, 0, leads=True, names=names)

    started = time.perf_counter()
    results = NodeResults.of(
        {node: read(parsed(message), Checked) for node, message in sent.items()}
    )
    results.lost = dict.fromkeys(
        range(nodes) - sent.keys(), Loss("absent", "did not join within 120 s")
    )
    text = render_cluster(cluster_report(launch, Request(Command.CHECK), results), "text", None)
    seconds = time.perf_counter() - started

    print(text if options.show else "", end="")
    megabytes = sum(map(len, sent.values())) / 1e6
    print(f"{nodes} nodes, {megabytes:.0f} MB: {seconds:.2f} s, {len(text.splitlines())} lines")


if __name__ == "__main__":
    main()
