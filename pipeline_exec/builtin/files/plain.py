"""Reading text files line by line, and blobs whole."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_api import PluginError
from pipeline_exec.builtin.files.content import MAX_RECORD_BYTES
from pipeline_exec.builtin.files.readers import Reader, Request, Rows, TextReader
from pipeline_exec.builtin.files.splits import Split
from pipeline_exec.builtin.files.text_values import rows_where


class LineReader(TextReader):
    def read(self, split: Split, request: Request) -> Iterator[Rows]:
        content = self.content(split.file)
        first = content.start(self.config.skip_rows + self.config.skip_header)
        for offset, block in content.blocks(*content.range_of(split, first)):
            content.decode(offset, block)
            lines = pa.array(block.splitlines(keepends=True), pa.binary()).view(pa.string())
            lengths = pc.binary_length(lines).to_numpy()
            body = pc.ascii_rtrim(lines, "\r\n")
            blank = rows_where(pc.equal(pc.ascii_trim_whitespace(body), "")) if self.config.skip_blank_rows else []
            offsets = pa.array(offset + np.cumsum(lengths, dtype=np.int64) - lengths)

            def origin(row: int, body: pa.Array = body, offset: int = offset) -> tuple[str, int]:
                return body[row].as_py(), content.line_at(offset) + row

            yield Rows(len(body), {"offset": offsets, "body": body}, origin, blank=blank)


class BlobReader(Reader):
    def read(self, split: Split, request: Request) -> Iterator[Rows]:
        location = split.file.location
        if split.file.size > MAX_RECORD_BYTES:
            raise PluginError(
                f"{location} is larger than the limit of {MAX_RECORD_BYTES >> 20} MiB for one record",
                'Leave it out with "fileRegex".',
            )
        with location.filesystem.open_input_file(location.path) as stream:
            body = pa.array([stream.read()], pa.binary())
        yield Rows(1, {"body": body}, lambda _: (location.name, 1))
