"""Checks JSON output against the shipped schema, and lists the fields that a schema describes."""

import functools
import json
import subprocess
import sys
from importlib.util import find_spec

KINDS = ("report", "cluster_report", "comparison", "cause_page", "cause_list")
_TYPE_NAMES = {str: "string", int: "integer", bool: "boolean"}


@functools.cache
def shipped():
    """The schema as a user gets it."""
    return json.loads(subprocess.check_output([sys.executable, "-m", "opdoctor", "schema"]))


def _parts(node, schema):
    """A node and all that it refers to or combines."""
    yield node
    named = [schema["definitions"][node["$ref"].rpartition("/")[2]]] if "$ref" in node else []
    for part in (*named, *node.get("allOf", ()), *node.get("anyOf", ())):
        yield from _parts(part, schema)


def fields_of(schema):
    """Each field's types, fixed words and presence, by a path such as `report.ops[].name`."""
    fields = {}

    def visit(path, node):
        field = fields.setdefault(path, {"types": set(), "words": set(), "required": False})
        for part in _parts(node, schema):
            words = [part["const"]] if "const" in part else part.get("enum", [])
            types = part.get("type", [])
            field["words"].update(words)
            field["types"].update([types] if isinstance(types, str) else types)
            field["types"].update(_TYPE_NAMES[type(word)] for word in words)
            for name, child in part.get("properties", {}).items():
                visit(f"{path}.{name}", child)
                fields[f"{path}.{name}"]["required"] |= name in part.get("required", ())
            for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
                if key in part:
                    visit(path + suffix, part[key])

    for kind in KINDS:
        visit(kind, schema["definitions"][kind])
    return fields


@functools.cache
def _shipped_fields():
    return fields_of(shipped())


def _undeclared(path, value):
    if path not in _shipped_fields():
        yield path
    elif isinstance(value, list):
        for item in value:
            yield from _undeclared(f"{path}[]", item)
    elif isinstance(value, dict):
        is_a_map = f"{path}.*" in _shipped_fields()
        for name, item in value.items():
            yield from _undeclared(f"{path}.{'*' if is_a_map else name}", item)


def _check_with_jsonschema(document, kind):
    from jsonschema import Draft7Validator
    from jsonschema.exceptions import best_match

    validator = Draft7Validator({**shipped(), "anyOf": [{"$ref": f"#/definitions/{kind}"}]})
    error = best_match(validator.iter_errors(document))
    assert error is None, f"{error.json_path}: {error.message[:300]}"


def validated(document, kind="report"):
    """Returns the document if it fits the schema, and has no field that the schema leaves out.

    The shipped schema allows more fields, so that a program can check a later release with it.
    """
    if find_spec("jsonschema"):  # tests/run installs it, and tests/gpu/run installs nothing
        _check_with_jsonschema(document, kind)
    assert sorted(set(_undeclared(kind, document))) == [], "add these to the schema"
    return document
