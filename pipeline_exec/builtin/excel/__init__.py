"""The Excel source."""

from pipeline_exec.builtin.excel.source import Excel

__all__ = ["Excel"]
