"""Reads a generated Python file, such as torch/version.py, without running it."""

import ast
import contextlib
from typing import Any


def assigned_literals(source: str) -> dict[str, Any]:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    literals = {}
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if isinstance(target, ast.Name):
                with contextlib.suppress(ValueError, TypeError):
                    literals[target.id] = ast.literal_eval(statement.value)
    return literals
