"""Libraries that LD_LIBRARY_PATH offers in place of those in torch's own wheels."""

import glob
import os
import re
from collections.abc import Mapping

from opdoctor.files import look_alike, names_in, search_path
from opdoctor.model.disk import Shadow
from opdoctor.model.facts import Fact, Torch, known

# Not libgomp and the like, whose versions are interchangeable.
_PINNED = re.compile(r"lib(torch|c10|cu|nv|nccl)[\w+-]*\.so[\d.]*")


def probe_shadows(environment: Mapping[str, str], torch: Torch) -> Fact[tuple[Shadow, ...]]:
    site = glob.escape(os.path.dirname(torch.path))
    own_folders = [os.path.join(torch.path, "lib"), *sorted(glob.glob(f"{site}/nvidia/*/lib"))]
    library_path = search_path(environment, "LD_LIBRARY_PATH")
    shadows = []
    for folder in own_folders if library_path else ():
        for name in filter(_PINNED.fullmatch, names_in(folder)):
            meant = os.path.join(folder, name)
            offered = (os.path.join(other, name) for other in library_path)
            used = next((path for path in offered if os.path.isfile(path)), meant)
            if used != meant and not look_alike(used, meant):
                shadows.append(Shadow(used, meant))
    return known(tuple(shadows), "LD_LIBRARY_PATH")
