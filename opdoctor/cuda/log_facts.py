"""The toolkit, driver and GPUs that a log states."""

from opdoctor.cuda import tables
from opdoctor.logs.reading import NOT_SAID, Reading
from opdoctor.model.arch import Arch
from opdoctor.model.facts import Fact, Facts, Gpu, GpuState, Nvidia, Toolkit, absent


def _toolkits(reading: Reading) -> Fact[tuple[Toolkit, ...]]:
    version, home = reading.value("nvcc"), reading.value("cuda_home") or "an unnamed folder"
    if version is None:
        return NOT_SAID
    if not version[0].isdigit():
        return absent("ds_report finds no nvcc")
    archs, max_gcc = tables.archs_of(version), tables.newest_host_compiler(version, "gcc")
    toolkit = Toolkit(
        home, "the log", True, "nvcc", version, root=home, archs=archs, max_gcc=max_gcc
    )
    return reading.fact((toolkit,), "nvcc")


def _nvidia(reading: Reading) -> Nvidia | None:
    driver, supported = reading.value("driver"), reading.value("driver_cuda")
    if supported and supported.isdigit():  # as the driver's API gives it
        supported = f"{int(supported) // 1000}.{int(supported) % 1000 // 10}"
    names = [name for name, _ in reading.found("gpu")]
    if not (names or driver or supported):
        return None
    capability = Arch.from_nvcc_name(reading.value("capability") or "")
    gpus = tuple(Gpu(name, capability, index=n) for n, name in enumerate(names or ["NVIDIA GPU"]))
    return Nvidia(GpuState.READY, gpus, driver, supported or tables.newest_for_driver(driver or ""))


def cuda_facts_of(reading: Reading) -> Facts:
    nvidia = reading.fact(_nvidia(reading), "gpu", "driver", "driver_cuda")
    return Facts(toolkits=_toolkits(reading), nvidia=nvidia)
