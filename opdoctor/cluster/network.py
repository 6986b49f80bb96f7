"""This node's addresses, and plain TCP connections to the other nodes' addresses."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import random
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import psutil

from opdoctor.children import tasks

_FAMILIES = (socket.AF_INET, socket.AF_INET6)
# Several packets, so that a link which drops only the large ones is found too.
_GREETING_BYTES = 1 << 15
_AT_ONCE = 128
REFUSED, _NO_ANSWER = "connection refused", "no answer"


@dataclass(frozen=True)
class Endpoint:
    interface: str | None
    address: str | None  # None when the interface is not there

    def __post_init__(self) -> None:
        if self.address is not None:
            ipaddress.ip_address(self.address)  # raises ValueError, as for one from the store


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _interfaces() -> dict[str, list[str]]:
    return {
        name: [row.address.partition("%")[0] for row in rows if row.family in _FAMILIES]
        for name, rows in psutil.net_if_addrs().items()
    }


def _at(address: str) -> Endpoint:
    names = (name for name, addresses in _interfaces().items() if address in addresses)
    return Endpoint(next(names, "lo" if is_loopback(address) else None), address)


def toward(host: str) -> Endpoint | None:
    """Finds where packets for that host leave from. Connecting a UDP socket sends nothing."""
    with contextlib.suppress(OSError, UnicodeError):
        for family, *_, target in socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM):
            with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as route:
                route.connect(target)
                return _at(route.getsockname()[0])
    return None


def gloos_choice(variables: Mapping[str, str]) -> Endpoint:
    """Finds where gloo listens: the named interface, our host name's address, or loopback."""
    if name := variables.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]:
        return Endpoint(name, next(iter(_interfaces().get(name, ())), None))
    with contextlib.suppress(OSError, UnicodeError):
        for family, *_, own in socket.getaddrinfo(socket.gethostname(), 0, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family) as trial:
                trial.bind(own)
                return _at(str(own[0]))
    return Endpoint("lo", "127.0.0.1")


def _reason(error: OSError) -> str:
    if error.errno == errno.ECONNREFUSED:
        return REFUSED
    if isinstance(error, socket.gaierror):
        return "the name does not resolve"
    return os.strerror(error.errno).lower() if error.errno else _NO_ANSWER


def knock(host: str, port: int, seconds: float) -> str | None:
    """Tries to connect. Returns why it failed, or None."""
    try:
        socket.create_connection((host, port), seconds).close()
    except OSError as error:
        return _reason(error)
    except UnicodeError:
        return "that is no host name"
    return None


class Beacon:
    """Listens as gloo and NCCL do, on a port that the system picks. It reads nothing."""

    def __init__(self) -> None:
        self.token = os.urandom(16).hex()
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        self._server = socket.create_server(
            ("", 0), family=family, backlog=4096, dualstack_ipv6=both
        )
        self.port: int = self._server.getsockname()[1]
        tasks.start(self._greet_all)

    def _greet_all(self) -> None:
        while True:
            with (
                contextlib.suppress(ConnectionError, BlockingIOError),
                self._server.accept()[0] as peer,
            ):
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * _GREETING_BYTES)
                peer.send(self.token.encode().ljust(_GREETING_BYTES), socket.MSG_DONTWAIT)


Target = tuple[str, int, str]  # a beacon's address, port and token


async def _visit(target: Target, seconds: float) -> str | None:
    address, port, token = target
    try:
        reader, writer = await asyncio.wait_for(asyncio.open_connection(address, port), seconds)
    except asyncio.TimeoutError:
        return _NO_ANSWER
    except OSError as error:
        return _reason(error)
    try:
        greeting = await asyncio.wait_for(reader.readexactly(_GREETING_BYTES), seconds)
    except asyncio.TimeoutError:
        return "it connects, but no data arrives, as with an MTU that is too large"
    except (OSError, asyncio.IncompleteReadError):
        return "the connection is cut"
    finally:
        writer.close()
    return None if greeting.startswith(token.encode()) else "another machine answers"


def visit(targets: Sequence[Target], seconds: float) -> dict[Target, str]:
    """Connects to each beacon. Returns why it failed, for those where it did."""

    async def visit_all() -> dict[Target, str]:
        slots, failures = asyncio.Semaphore(_AT_ONCE), {}

        async def in_a_slot(target: Target) -> None:
            async with slots:
                reason = await _visit(target, seconds)
                if reason == _NO_ANSWER:  # a crowd of visitors can overflow a node's backlog
                    reason = await _visit(target, seconds)
                if reason:
                    failures[target] = reason

        # Shuffled, so that the nodes do not all call on the same one first.
        await asyncio.gather(*map(in_a_slot, random.sample(targets, len(targets))))
        return {target: failures[target] for target in targets if target in failures}

    return asyncio.run(visit_all())
