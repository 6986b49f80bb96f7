"""What commit 11079ed offered. The files in 11079ed/ were made from it, and never change."""

import json
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples"


def released(name):
    return json.loads((Path(__file__).parent / f"11079ed/{name}.json").read_text())
