"""The standard plugins. They are found by entry point like any others, and use the public API only."""

from pipeline_exec.builtin.error_collector import ErrorCollector
from pipeline_exec.builtin.files import FileSink, FileSource
from pipeline_exec.builtin.relational import SQL, Deduplicate, Distinct, Filter, RowDenormalizer

__all__ = ["Deduplicate", "Distinct", "ErrorCollector", "FileSink", "FileSource", "Filter", "RowDenormalizer", "SQL"]
