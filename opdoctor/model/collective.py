"""The record of trying an all_reduce and an all_gather."""

from dataclasses import dataclass

GLOO, NCCL = "gloo", "nccl"
NAMES = {GLOO: "gloo", NCCL: "NCCL"}
# What a retry can change.
INTERFACE, NO_P2P, NO_INFINIBAND = "interface", "no-p2p", "no-infiniband"
SETTINGS = {
    INTERFACE: "another interface",
    NO_P2P: "NCCL_P2P_DISABLE=1",
    NO_INFINIBAND: "NCCL_IB_DISABLE=1",
}


@dataclass(frozen=True)
class RankFailure:
    node: int
    hung: bool
    activity: str
    message: str  # one line
    output: str = ""  # the end of what its ranks printed


@dataclass(frozen=True)
class Attempt:
    backend: str
    settings: tuple[str, ...]
    ranks: int
    passed: bool
    mishaps: tuple[RankFailure, ...] = ()  # errors before hangs

    @property
    def changes(self) -> str:
        return " and ".join(SETTINGS[setting] for setting in self.settings)


def variables_for(backend: str, settings: tuple[str, ...], interface: str | None) -> dict[str, str]:
    variables = {
        INTERFACE: {f"{backend.upper()}_SOCKET_IFNAME": interface} if interface else {},
        NO_P2P: {"NCCL_P2P_DISABLE": "1"},
        NO_INFINIBAND: {"NCCL_IB_DISABLE": "1"},
    }
    return {name: value for setting in settings for name, value in variables[setting].items()}
