"""Values for remedies: folders for the user to build or install in."""

import getpass
import itertools
import os
import re

from opdoctor.files import home_folder
from opdoctor.remedies.situation import Situation


def _unused(path: str) -> str:
    numbered = (f"{path}-{number}" for number in itertools.count(2))
    return next(p for p in itertools.chain([path], numbered) if not os.path.lexists(p))


def writable_temp(here: Situation) -> str | None:
    folders = ("/tmp", "/var/tmp", os.path.expanduser("~"), "/dev/shm")
    current = here.facts.variable("TMPDIR") or "/tmp"
    return next((f for f in folders if f != current and os.access(f, os.W_OK)), None)


def _is_free_for_us(path: str) -> bool:
    """Whether the folder is ours or can be made. Code gets loaded from there."""
    if os.path.lexists(path):
        return os.lstat(path).st_uid == os.geteuid() and os.access(path, os.W_OK)
    return os.access(os.path.dirname(path), os.W_OK)


def spare_folder(here: Situation) -> str | None:
    """Finds a folder for this user on the node's own disk."""
    try:
        user = re.sub(r"\W", "_", getpass.getuser())
    except (KeyError, OSError):  # a container's user often has no name
        user = "user"
    return next(filter(_is_free_for_us, (f"/var/tmp/{user}", f"/tmp/{user}")), None)


def in_home(here: Situation, path: str) -> str:
    """Gives that path in the user's home, or in the spare folder if there is no home."""
    return os.path.join(home_folder() or spare_folder(here) or "/tmp", path)


def spare_cache(here: Situation) -> str | None:
    folder = spare_folder(here)
    return folder and _unused(f"{folder}/torch_extensions")


def clean_cache(here: Situation) -> str | None:
    """Gives a new cache folder beside the one in use, and so on the same disk."""
    cache = here.facts.extension_cache.value
    if cache is None or not os.access(os.path.dirname(cache.path), os.W_OK):
        return spare_cache(here)
    return _unused(f"{cache.path}-clean")


def compiler_prefix(here: Situation) -> str:
    """A place for a new conda environment. `conda create` would overwrite one that exists."""
    return _unused(in_home(here, ".local/opt/compiler"))


def libaio_prefix(here: Situation) -> str:
    return _unused(in_home(here, ".local/opt/libaio"))


def new_wrapper(here: Situation) -> str:
    return _unused(in_home(here, ".local/bin/cxx-wrapper"))


def wrapper_folder(here: Situation) -> str:
    return os.path.dirname(new_wrapper(here))
