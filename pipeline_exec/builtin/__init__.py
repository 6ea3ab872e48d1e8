"""The standard plugins. They are found by entry point like any others, and use the public API only."""

from pipeline_exec.builtin.error_collector import ErrorCollector
from pipeline_exec.builtin.files import FileSink, FileSource

__all__ = ["ErrorCollector", "FileSink", "FileSource"]
