"""Lets a node's other ranks wait for its leader when they cannot reach the store.

The leader listens on an abstract socket and accepts nobody. Those who wait are cut off as it ends.
"""

import contextlib
import socket
from collections.abc import Iterator

from opdoctor.cluster.launch import Launch


def _name(launch: Launch) -> str:
    return f"\0opdoctor-{launch.port}-{launch.node}"


@contextlib.contextmanager
def leading(launch: Launch) -> Iterator[None]:
    with socket.socket(socket.AF_UNIX) as door:
        with contextlib.suppress(OSError):
            door.bind(_name(launch))
            door.listen(socket.SOMAXCONN)
        yield


def outlast_leader(launch: Launch, at_most: float) -> bool:
    """Waits until the node's leader ends. False if none is found, as from a container."""
    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(at_most)
        if line.connect_ex(_name(launch)):
            return False
        with contextlib.suppress(OSError):
            line.recv(1)
    return True
