"""What flows along an edge, and the annotations that describe a record's fields."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final

import attrs

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark import RDD

    from pipeline_api.schema.model import Schema

    DynamicRecord = dict[str, Any]
else:
    # The bare class, so that `isinstance(record, DynamicRecord)` works.
    DynamicRecord = dict

ERROR_PORT: Final = "error"
"""The port of a `DataFrameCompute`'s rejected rows. They carry a `_message` column, and may carry `_code`."""

MAX_PRECISION: Final = 38


@attrs.frozen
class Column:
    """Maps a field to a column of another name: `Annotated[str, Column("Sample Number")]`."""

    name: str


@attrs.frozen
class Precision:
    """The digits of a decimal, in all and after the point: `Annotated[Decimal, Precision(12, 2)]`."""

    precision: int
    scale: int = 0

    def __attrs_post_init__(self) -> None:
        whole = type(self.precision) is type(self.scale) is int
        if not (whole and 1 <= self.precision <= MAX_PRECISION and 0 <= self.scale <= self.precision):
            raise ValueError(
                f"decimal({self.precision},{self.scale}) needs a precision from 1 to {MAX_PRECISION} "
                "and a scale from 0 to the precision"
            )


@attrs.frozen
class Rejected:
    """An element of a plugin's output that rejects a row. `record` is the row, or the raw text it came from."""

    record: object
    message: str
    code: int = 0
    file: str | None = attrs.field(default=None, kw_only=True)
    position: int | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class ErrorRecord:
    """A rejected row, as an `errortransform` stage receives it."""

    stage: str
    code: int
    message: str
    record: Any
    """The row as a dict by column name, or its raw text if it could not be read."""
    file: str | None = None
    position: int | None = None
    """The line in a text file, or the row in any other, counted from 1."""

    @property
    def text(self) -> str:
        """The raw text, or else the record as JSON."""
        from pipeline_api.values import to_json

        return self.record if isinstance(self.record, str) else to_json(self.record)


@attrs.frozen
class Batches:
    """Rows as an RDD of `pyarrow.RecordBatch`: the fast way out of a source and into a sink.

    A source may mix `Rejected` elements in.
    """

    rdd: RDD[Any]
    schema: Schema

    @staticmethod
    def row(batch: pa.RecordBatch, index: int) -> dict[str, Any]:
        """Return one row of a batch for a reject. A value that Python cannot hold is given as text."""
        row = {}
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            try:
                row[name] = column[index].as_py(maps_as_pydicts="lossy")
            except (OverflowError, ValueError):
                row[name] = column.slice(index, 1).to_string(top_level_indent=0, skip_new_lines=True)[1:-1]
        return row
