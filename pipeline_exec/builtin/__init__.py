"""The standard plugins. They are found by entry point like any others, and use the public API only."""

from pipeline_exec.builtin.cleansing import Clean
from pipeline_exec.builtin.error_collector import ErrorCollector
from pipeline_exec.builtin.files import FileSink, FileSource
from pipeline_exec.builtin.relational import (
    SQL,
    Deduplicate,
    Distinct,
    Filter,
    GroupByAggregate,
    Joiner,
    RowDenormalizer,
)
from pipeline_exec.builtin.rows import (
    CSVFormatter,
    CSVParser,
    Decoder,
    Derive,
    Encoder,
    Hasher,
    JSONFormatter,
    JSONParser,
    Normalize,
    NullFieldSplitter,
    Projection,
    PythonEvaluator,
    Sort,
    Split,
    ValueMap,
)

__all__ = [
    "CSVFormatter",
    "CSVParser",
    "Clean",
    "Decoder",
    "Deduplicate",
    "Derive",
    "Distinct",
    "Encoder",
    "ErrorCollector",
    "FileSink",
    "FileSource",
    "Filter",
    "GroupByAggregate",
    "Hasher",
    "JSONFormatter",
    "JSONParser",
    "Joiner",
    "Normalize",
    "NullFieldSplitter",
    "Projection",
    "PythonEvaluator",
    "RowDenormalizer",
    "SQL",
    "Sort",
    "Split",
    "ValueMap",
]
