"""What the nodes say to each other through the store, where anyone may have written anything."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from opdoctor.cluster.network import Endpoint

T = TypeVar("T")

_LONGEST_TEXT, _DEEPEST = 4000, 12

Count = Annotated[int, Meta(ge=0, le=1 << 30)]
Gpus = Annotated[int, Meta(ge=0, le=256)]
Port = Annotated[int, Meta(ge=0, le=65535)]
Token = Annotated[str, Meta(pattern=r"^([0-9a-f]{32})?\Z")]
NOWHERE = Endpoint(None, None)


class Hello(Struct):
    """What a node says of itself before it is checked."""

    name: Annotated[str, Meta(max_length=255)] = ""
    nodes: Count = 0
    port: Port = 0  # of its beacon
    token: Token = ""
    source: Endpoint = NOWHERE  # its own end of the way to the master


class Checked(Struct):
    report: Any = None
    gpus: Gpus = 0
    refusal: str = ""  # why there is no report


class Listening(Struct):
    node: Count
    end: Endpoint
    port: Port
    token: Token


class Order(Struct):
    """One round's task for some of the nodes, with the arguments that this task takes."""

    task: str = ""
    nodes: tuple[Count, ...] = ()
    peer: Endpoint = NOWHERE
    beacons: tuple[Listening, ...] = ()
    tokens: tuple[Token, ...] = ()
    backend: str = ""
    settings: tuple[str, ...] = ()
    counts: tuple[Gpus, ...] = ()


class Answer(Struct):
    """The answer to any order, with the fields that its task fills in."""

    joining: Endpoint = NOWHERE
    gloo: Endpoint = NOWHERE
    unreached: tuple[tuple[Count, str], ...] = ()  # a beacon's place in the order, and why
    tokens: tuple[Token, ...] = ()
    passed: bool = False
    lacks_backend: bool = False
    hung: bool = False
    activity: str = ""
    message: str = "no result"
    output: str = ""


class Outcome(Struct):
    status: Annotated[int, Meta(ge=0, le=2)] = 1  # for every rank to exit with
    line: str = ""  # the report's first


def _bounded(value: Any, depth: int = _DEEPEST) -> Any:
    """Cuts off what no message has, so that nothing overflows the stack or floods a report."""
    if isinstance(value, Mapping):
        return {key: _bounded(item, depth - 1) for key, item in value.items()} if depth else None
    if isinstance(value, list):
        return [_bounded(item, depth - 1) for item in value] if depth else None
    if isinstance(value, str):
        return value[:_LONGEST_TEXT]
    return None if isinstance(value, float) and math.isinf(value) else value


def read(value: Any, kind: type[T]) -> T:
    """Converts a value from the store. One of the wrong shape gives an empty message."""
    try:
        return msgspec.convert(_bounded(value), kind)
    except (msgspec.ValidationError, UnicodeError):
        return kind()
