"""The home folder, and the versioned JSON documents in it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline_api.errors import HeadraceError

FORMAT_VERSION = 1


def home_folder() -> Path:
    return Path(os.environ.get("HEADRACE_HOME") or "~/.headrace").expanduser().resolve()


def read_document(path: Path) -> dict[str, Any] | None:
    """Return None if there is no such file."""
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
        version = document.pop("version")
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, AttributeError, TypeError):
        raise HeadraceError(f"{path} is damaged", "Restore it from a backup, or remove it.") from None
    if version != FORMAT_VERSION:
        raise HeadraceError(f"{path} has format version {version}, which is too new", "Upgrade Headrace.")
    return document


def write_document(path: Path, document: Mapping[str, Any]) -> None:
    """Replace a document in one step that survives a power cut. The caller is its only writer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    draft.write_text(json.dumps({"version": FORMAT_VERSION, **document}, indent=1) + "\n", encoding="ascii")
    flush_to_disk(draft)
    draft.replace(path)
    flush_to_disk(path.parent)


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


def flush_to_disk(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
