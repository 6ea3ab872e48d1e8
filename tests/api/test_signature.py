from __future__ import annotations

import subprocess
import sys
from typing import Any, Generic, TypeVar

import attrs
import pytest

from pipeline_api import DataFrameSink, ErrorRecord, Rejected, SparkCompute, SparkSink, SparkSource, Transform
from pipeline_api.hosting.signature import signature_of

T = TypeVar("T")
U = TypeVar("U")


class Early(SparkCompute["Raw", "list[Clean]"]): ...


@attrs.frozen
class Raw:
    text: str


@attrs.frozen
class Clean:
    text: str


class Swapped(SparkCompute[T, U], Generic[U, T]): ...


class Keyed(Swapped[tuple[str, T], T]): ...


class Concrete(Keyed[Raw]): ...


class Mixin(Generic[T]): ...


class Mixed(Mixin[int], Concrete): ...


class Inherited(Mixed): ...


class Rejecting(SparkSource[Clean | Rejected]): ...


class Bare(SparkSink): ...


class Frames(DataFrameSink): ...


@pytest.mark.parametrize(
    ("cls", "takes", "gives"),
    [
        (Early, Raw, list[Clean]),
        (Concrete, Raw, tuple[str, Raw]),
        (Mixed, Raw, tuple[str, Raw]),
        (Inherited, Raw, tuple[str, Raw]),
        (Rejecting, Any, Clean),
        (Bare, Any, Any),
        (Frames, dict, dict),
    ],
)
def test_in_and_out_are_read_through_the_bases(cls, takes, gives):
    assert (signature_of(cls).takes, signature_of(cls).gives) == (takes, gives)


def test_the_json_type_follows_from_the_class():
    class Errors(Transform[ErrorRecord, Clean]): ...

    class Splitter(Transform[Raw, Raw]):
        ports = ("a", "b")

    assert [signature_of(cls).types[0] for cls in (Errors, Splitter)] == ["errortransform", "splittertransform"]


def test_the_samples_and_the_pytest_plugin_import_nothing_heavy():
    code = "import sys, sample_plugins, pipeline_api.testing.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pyspark", "pyarrow", "pandas", "numpy", "hypothesis"} & set(loaded)
