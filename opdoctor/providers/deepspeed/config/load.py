"""Reads --config."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opdoctor.errors import InputError
from opdoctor.jobs.documents import Document, read_document, with_json_types
from opdoctor.model.text import listed
from opdoctor.providers.deepspeed.config import accelerate
from opdoctor.providers.deepspeed.config.model import AUTO, BATCH_KEYS, Config, Refusal

_STRICT_JSON = "strict JSON, with no comment, trailing comma or BOM"


def _refusal(document: Document) -> Refusal | None:
    if not document.encoding.startswith("utf-8"):
        return Refusal(
            f"It is {document.encoding.upper()}, which DeepSpeed cannot read", "save it as UTF-8"
        )
    if document.repeated_keys:
        return Refusal(f"It repeats {listed(document.repeated_keys[:5])}", "give each key once")
    return None


def _from_file(path: str, *, for_accelerate: bool = False) -> Config:
    document = read_document(path)
    config = Config(document.content, path, _refusal(document), path=path)
    if for_accelerate and document.syntax != "json":
        refusal = Refusal(f"Accelerate reads only {_STRICT_JSON}", "save it as plain UTF-8 JSON")
        return replace(config, refusal=refusal)
    if for_accelerate:  # whose json module lets the last of two keys win
        return replace(config, refusal=None)
    if document.syntax == "yaml":
        return replace(config, notes=("DeepSpeed reads no YAML: the job has to pass it a dict.",))
    if document.syntax == "hjson" and any(config.get(key) == AUTO for key in BATCH_KEYS):
        note = f'Accelerate and the Trainer, which fill in "auto", read only {_STRICT_JSON}.'
        return replace(config, notes=(note,))
    return config


def _resolved(config: Config) -> Config:
    if not accelerate.is_accelerate(config):
        return config
    file = accelerate.deepspeed_file(config, config.path)
    try:
        base = _from_file(file, for_accelerate=True) if file else None
    except InputError as error:
        raise InputError(f"its deepspeed_config_file {file}: {error}") from error
    merged = accelerate.merged_config(base, config)
    return replace(merged, path=config.path, file=file or config.path)


def load_config(source: str | os.PathLike[str] | Mapping[str, Any]) -> Config:
    """Reads DeepSpeed's or Accelerate's config, as a file or a mapping. Raises InputError."""
    name = "the config" if isinstance(source, Mapping) else f"config {os.fspath(source)}"
    try:
        if isinstance(source, Mapping):
            return _resolved(Config(with_json_types(source)))
        return _resolved(_from_file(os.fspath(source)))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
