"""Checks the op names that the user gave."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from opdoctor.errors import InputError


def check_op_names(wanted: Sequence[str], names: Sequence[str]) -> None:
    names = list(dict.fromkeys(names))
    for name in wanted:
        if name not in names:
            near = [other for other in names if name and name.lower() in other][:3]
            near = near or difflib.get_close_matches(name.lower(), names, cutoff=0.6)
            hint = f"Did you mean {' or '.join(near)}?" if near else f"Ops: {', '.join(names)}."
            raise InputError(f"unknown op {name!r}. {hint}")
