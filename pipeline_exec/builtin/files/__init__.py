"""The File source and the File sink."""

from pipeline_exec.builtin.files.sink import FileSink
from pipeline_exec.builtin.files.source import FileSource

__all__ = ["FileSink", "FileSource"]
