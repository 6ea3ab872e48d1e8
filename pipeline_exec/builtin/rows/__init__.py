"""The plugins that rework rows one at a time, and Sort."""

from pipeline_exec.builtin.rows.csv_parser import CSVParser
from pipeline_exec.builtin.rows.derive import Derive
from pipeline_exec.builtin.rows.encoding import Decoder, Encoder
from pipeline_exec.builtin.rows.formatting import CSVFormatter, JSONFormatter
from pipeline_exec.builtin.rows.hasher import Hasher
from pipeline_exec.builtin.rows.json_parser import JSONParser
from pipeline_exec.builtin.rows.normalize import Normalize
from pipeline_exec.builtin.rows.null_splitter import NullFieldSplitter
from pipeline_exec.builtin.rows.projection import Projection
from pipeline_exec.builtin.rows.python_evaluator import PythonEvaluator
from pipeline_exec.builtin.rows.sort import Sort
from pipeline_exec.builtin.rows.split import Split
from pipeline_exec.builtin.rows.value_map import ValueMap

__all__ = [
    "CSVFormatter",
    "CSVParser",
    "Decoder",
    "Derive",
    "Encoder",
    "Hasher",
    "JSONFormatter",
    "JSONParser",
    "Normalize",
    "NullFieldSplitter",
    "Projection",
    "PythonEvaluator",
    "Sort",
    "Split",
    "ValueMap",
]
