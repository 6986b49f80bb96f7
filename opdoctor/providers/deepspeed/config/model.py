"""A DeepSpeed config, and what its settings mean. Wrong values read as unset."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opdoctor.model.job import JobFile
from opdoctor.model.request import Request

AUTO = "auto"  # left for Accelerate or the Hugging Face Trainer to fill in
ZERO = "zero_optimization"
BATCH_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")

_TRUE_WORDS = ("true", "1", "yes", "on", "t", "y")  # as pydantic reads them


@dataclass(frozen=True)
class Offload:
    key: str  # offload_optimizer or offload_param
    device: str  # cpu or nvme
    nvme_path: str | None = None
    pin_memory: bool | None = None  # None: the release's default
    ratio: float = 1.0


@dataclass(frozen=True)
class Refusal:
    """Why the job would not take a file that we could read."""

    why: str
    edit: str


@dataclass(frozen=True)
class Config(JobFile):
    document: Mapping[str, Any]
    file: str | None = None  # the one to edit, which Accelerate's YAML may point to
    refusal: Refusal | None = None
    notes: tuple[str, ...] = ()
    # What Accelerate's YAML adds.
    zero_init: bool | None = None
    accelerate_slips: tuple[tuple[str, str], ...] = ()  # a key, and the one that it likely meant

    def get(self, *keys: str) -> Any:
        value: Any = self.document
        for key in keys:
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    def is_on(self, *keys: str) -> bool:
        return str(self.get(*keys)).lower() in _TRUE_WORDS

    def is_off(self, *keys: str) -> bool:
        return self.get(*keys) not in (None, AUTO) and not self.is_on(*keys)

    def count(self, *keys: str) -> int | None:
        value = self.get(*keys)
        return value if type(value) is int and value > 0 else None

    @property
    def stage(self) -> int | None:
        """The ZeRO stage, or None for "auto"."""
        if self.get(ZERO) is True:  # the oldest spelling
            return 1
        stage = str(self.get(ZERO, "stage")).removesuffix(".0")
        return None if stage == AUTO else int(stage) if stage in ("1", "2", "3") else 0

    @property
    def optimizer(self) -> str | None:
        """The optimizer's name, or None when the job's own code makes it."""
        name = self.get("optimizer", "type")
        return name.lower() if isinstance(name, str) else None

    @property
    def bf16_key(self) -> str:
        return "bf16" if "bf16" in self.document else "bfloat16"

    @property
    def precision(self) -> str:
        """The job's precision: bf16, fp16, fp32, or auto."""
        sections = {"bf16": self.bf16_key, "fp16": "fp16"}
        for name, key in sections.items():
            if self.is_on(key, "enabled"):
                return name
        undecided = any(self.get(key, "enabled") == AUTO for key in sections.values())
        return AUTO if undecided else "fp32"

    def _offload(self, key: str, *old_keys: str) -> Offload | None:
        device = self.get(ZERO, key, "device")
        if device not in ("cpu", "nvme"):
            return Offload(key, "cpu") if any(self.is_on(ZERO, old) for old in old_keys) else None
        path, pin, ratio = (self.get(ZERO, key, k) for k in ("nvme_path", "pin_memory", "ratio"))
        return Offload(
            key,
            device,
            path if isinstance(path, str) and path else None,
            None if pin in (None, AUTO) else self.is_on(ZERO, key, "pin_memory"),
            ratio if type(ratio) in (int, float) and 0 <= ratio <= 1 else 1.0,
        )

    @property
    def optimizer_offload(self) -> Offload | None:
        return self._offload("offload_optimizer", "cpu_offload")

    @property
    def param_offload(self) -> Offload | None:
        return self._offload("offload_param", "cpu_offload_param", "cpu_offload_params")

    @property
    def offloads(self) -> tuple[Offload, ...]:
        """The offloads that take effect. Only stage 3 offloads parameters."""
        params = self.param_offload if self.stage in (3, None) else None
        return tuple(offload for offload in (self.optimizer_offload, params) if offload)

    @property
    def swaps(self) -> tuple[Offload, ...]:
        """The offloads that go to disk. Before stage 3, nvme means cpu."""
        return tuple(o for o in self.offloads if o.device == "nvme" and self.stage in (3, None))


def config_of(request: Request) -> Config | None:
    return request.config if isinstance(request.config, Config) else None
