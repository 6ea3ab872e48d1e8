"""Filling the staging table, on the executors."""

import secrets
from collections.abc import Iterable, Mapping

import attrs
import numpy as np
import pyarrow as pa

from pipeline_api import Schema
from pipeline_exec.builtin.database.dialects import Database
from pipeline_exec.builtin.database.fitting import Fitting
from pipeline_exec.builtin.database.load import ATTEMPT, ROW, Load

_ROW_BITS = 40
_BATCH_ROWS = 20_000


@attrs.frozen
class Staging:
    database: Database
    load: Load
    schema: Schema
    fittings: Mapping[str, Fitting]
    """By field name, in the order of the load's columns."""

    def write(self, partition: int, batches: Iterable[pa.RecordBatch]) -> list[str]:
        """Return the number that this attempt's rows carry. They count only if Spark takes this attempt's result."""
        attempt, row = secrets.randbits(62) + 1, partition << _ROW_BITS
        names = [*self.load.columns, ATTEMPT, ROW]
        slices = (batch.slice(start, _BATCH_ROWS) for batch in batches for start in range(0, len(batch), _BATCH_ROWS))
        with self.database.connect(f"write {self.load.target}") as connection:
            for batch in slices:
                columns = [fit(batch.column(field)) for field, fit in self.fittings.items()]
                columns += [pa.repeat(attempt, len(batch)), pa.array(np.arange(row, row + len(batch)))]
                self.database.insert(connection, self.load.staged, names, columns)
                row += len(batch)
        return [str(attempt)]

    def accept(self, attempts: Iterable[str]) -> None:
        """On the driver: let the rows of these attempts count."""
        with self.database.connect(f"write {self.load.target}") as connection:
            self.load.accept(connection, map(int, attempts))
