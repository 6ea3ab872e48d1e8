"""Keyed datasets, time-partitioned file sets, and the sink that keeps nothing."""

from pipeline_exec.builtin.tables.keyed import TableSink, TableSource
from pipeline_exec.builtin.tables.time_partitions import AvroSetSink, AvroSetSource, ParquetSetSink, ParquetSetSource
from pipeline_exec.builtin.tables.trash import Trash

__all__ = ["AvroSetSink", "AvroSetSource", "ParquetSetSink", "ParquetSetSource", "TableSink", "TableSource", "Trash"]
