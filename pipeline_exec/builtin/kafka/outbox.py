"""Messages that wait for the commit, as Arrow files of keys and values."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable
from pathlib import Path

import attrs
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_api import Kind, PluginError, Schema
from pipeline_exec.builtin.files.properties import separator
from pipeline_exec.builtin.files.rendering import as_text, delimited_lines, json_lines
from pipeline_exec.builtin.kafka.sink import SinkConfig

# A file is the most that a publisher holds in memory, and the most that it sends twice after a crash.
FILE_BYTES = 8 << 20
_ROWS_RENDERED = 4096


@attrs.frozen
class Stager:
    """Writes rows of `schema` as messages into `folder`."""

    config: SinkConfig
    schema: Schema
    folder: Path

    def write(self, task: int, batches: Iterable[pa.RecordBatch]) -> list[str]:
        """Write one task's rows, and return the files' names. Each attempt has names of its own."""
        names, held, size = [], [], 0
        for batch in batches:
            for start in range(0, len(batch), _ROWS_RENDERED):
                held.append(self._messages(batch.slice(start, _ROWS_RENDERED)))
                size += held[-1].nbytes
                if size >= FILE_BYTES:
                    names.append(self._save(task, held))
                    held, size = [], 0
        return [*names, self._save(task, held)] if held else names

    def _save(self, task: int, batches: list[pa.RecordBatch]) -> str:
        if not self.folder.is_dir():
            raise PluginError(
                f"an executor cannot see {self.folder}, where messages wait for the commit",
                "Keep Headrace's home folder on storage that the executors share.",
            )
        name = f"{task:05}-{uuid.uuid4().hex}.arrow"
        with (self.folder / name).open("wb") as file, pa.ipc.new_stream(file, batches[0].schema) as writer:
            writer.write_table(pa.Table.from_batches(batches))
        return name

    def _messages(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        keys = pa.nulls(len(batch))
        if self.config.key:
            keys, type_ = batch[self.config.key], self.schema[self.config.key].type
            keys = keys if type_.kind is Kind.BYTES else as_text(keys, type_)
        return pa.record_batch({"key": keys.cast(pa.binary()), "value": self._values(batch)})

    def _values(self, batch: pa.RecordBatch) -> pa.Array:
        config = self.config
        if config.format in ("text", "binary"):
            return batch[config.whole_value(self.schema)].cast(pa.binary())
        if config.format == "json":
            lines = json_lines(batch, self.schema)
        else:
            lines = delimited_lines(batch, self.schema, separator(config.format, config.delimiter))
        return pc.binary_slice(lines.cast(pa.binary()), 0, -1)


@attrs.frozen
class Outbox:
    folder: Path

    def accept(self, names: list[str]) -> None:
        """List the files to send, in order. Those of attempts that failed are never listed."""
        (self.folder / "outbox.json").write_text(json.dumps(names))

    def listed(self) -> list[Path]:
        """Return the files to send. One that no longer exists has been sent."""
        listing = self.folder / "outbox.json"
        return [self.folder / name for name in json.loads(listing.read_text())] if listing.exists() else []


def messages_in(file: Path) -> pa.Table:
    return pa.ipc.open_stream(file.read_bytes()).read_all()
