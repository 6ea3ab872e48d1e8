"""How far each incremental stage has read."""

import hashlib
from pathlib import Path
from typing import Any

import attrs

from pipeline_exec.store.home import read_document, write_document


@attrs.frozen
class Positions:
    home: Path

    def get(self, pipeline: str, stage: str) -> Any:
        return self._load(pipeline).get(stage)

    def set(self, pipeline: str, stage: str, value: Any) -> None:
        """The caller holds the commit lock."""
        write_document(self._file(pipeline), {"pipeline": pipeline, "stages": self._load(pipeline) | {stage: value}})

    def _load(self, pipeline: str) -> dict[str, Any]:
        document = read_document(self._file(pipeline))
        return dict(document["stages"]) if document else {}

    def _file(self, pipeline: str) -> Path:
        # A pipeline's name is any text, so it cannot be a file's.
        return self.home / "positions" / f"{hashlib.sha256(ascii(pipeline).encode()).hexdigest()[:32]}.json"
