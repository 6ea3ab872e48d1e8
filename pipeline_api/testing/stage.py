"""Calling a data plugin's work method, between the same edges as in a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame

from pipeline_api.codec.arrow import decode_batch
from pipeline_api.codec.check import MisfitError
from pipeline_api.contexts import SparkExecutionPluginContext
from pipeline_api.errors import PluginError, brief, suggest
from pipeline_api.hosting import frames
from pipeline_api.hosting.configuring import Interface
from pipeline_api.hosting.edges import Chunk, Inlet, Outlet, Port, Tagged, conformed
from pipeline_api.hosting.shapes import Shape
from pipeline_api.plugins import (
    DataFrameCompute,
    DataFrameSink,
    DataPlugin,
    SparkCompute,
    SparkSink,
    SparkSource,
    Transform,
)
from pipeline_api.records import ERROR_PORT, Batches, ErrorRecord
from pipeline_api.schema.model import Schema
from pipeline_api.testing.double.rdd import InProcessRDD, sliced
from pipeline_api.testing.errors import SetupError
from pipeline_api.testing.inputs import Input
from pipeline_api.testing.result import PluginResult


@attrs.frozen(kw_only=True)
class Stage:
    """One plugin at work. Its rows and rejects go to `result`."""

    plugin: DataPlugin
    interface: Interface
    context: SparkExecutionPluginContext
    inputs: Mapping[str, Input]
    partitions: int
    real_spark: bool
    wanted: Shape | None
    """What the stage after a source takes."""
    result: PluginResult

    def work(self) -> None:
        plugin, context = self.plugin, self.context
        for port, shape in self.interface.gives.items():
            self._deliver(port, [], shape)
        if isinstance(plugin, Transform):
            outlet = self._outlet
            self._gather(self.records().mapPartitions(lambda rows: outlet.transformed(plugin, context, rows)))
            return
        plugin.initialize(context)
        if isinstance(plugin, SparkSource):
            self._read(plugin.read(context))
        elif isinstance(plugin, SparkCompute):
            self._gather(_an_rdd(plugin.transform(context, self.records())).mapPartitions(self._outlet.chunks))
        elif isinstance(plugin, SparkSink):
            if isinstance(rejects := plugin.run(context, self.records()), RDD):
                self._gather(rejects.mapPartitions(self._outlet.rejects))
        elif isinstance(plugin, DataFrameCompute):
            groups = [list(self.inputs)] if plugin.unions_inputs else [[name] for name in self.inputs]
            returned = plugin.transform(context, {names[0]: self._frame(names) for names in groups})
            for port, frame in frames.frames_by_port(returned).items():
                self._gather_frame(port, frame)
        elif isinstance(plugin, DataFrameSink) and self.real_spark:
            plugin.run(context, self._frame(list(self.inputs)))
        elif isinstance(plugin, DataFrameSink):
            plugin.run_batches(context, self._batches(list(self.inputs)))

    def records(self) -> RDD[Any]:
        """Return the input as the plugin's own records."""
        rows: list[Any] = []
        for given in self.inputs.values():
            if self.interface.takes.element is ErrorRecord:
                rows += given.chunk
                continue
            needed = self.interface.takes
            inlet = Inlet(self.context.stage_name, given.shape, given.shape if needed.is_open else needed)
            for chunk in self._accepted(inlet.as_objects([given.chunk])):
                rows += chunk
        rdd = self.context.spark_context.parallelize(rows, self.partitions)
        return rdd.watched(self.result.received) if isinstance(rdd, InProcessRDD) else rdd

    def _batches(self, names: list[str]) -> Batches:
        schema = self.interface.takes.schema or self.inputs[names[0]].shape.schema
        if schema is None:
            raise SetupError(f'the input "{names[0]}" has no schema', "Pass schema=, or rows of a record class.")
        batches = []
        for name in names:
            inlet = Inlet(self.context.stage_name, self.inputs[name].shape, Shape.rows(schema))
            batches += self._accepted(inlet.as_batches([self.inputs[name].chunk]))
        parts = sliced(pa.concat_batches(batches), self.partitions)
        return Batches(self.context.spark_context.parallelize(parts, self.partitions).filter(len), schema)  # type: ignore[arg-type]

    def _frame(self, names: list[str]) -> DataFrame:
        batches = self._batches(names)
        return frames.to_frame(self.context.spark_session, batches.rdd, batches.schema)

    def _accepted(self, chunks: Iterable[Tagged]) -> list[Chunk]:
        """Note the rejects, and return the other chunks."""
        tagged = list(chunks)
        self.result.errors += [error for port, chunk in tagged if port == ERROR_PORT for error in chunk]
        return [chunk for port, chunk in tagged if port != ERROR_PORT]

    @property
    def _outlet(self) -> Outlet:
        return Outlet(self.context.stage_name, self.interface.gives, self.interface.any_port)

    def _shape(self, port: Port, found: Schema | None = None) -> Shape:
        shape = self.interface.output(port)
        if shape is None:
            named = [name for name in self.interface.gives if name]
            raise PluginError(
                f"it gave the port {port!r}, which it does not declare", suggest(str(port), named, "ports")
            )
        return Shape.rows(found) if found and not shape.schema else shape

    def _read(self, rows: object) -> None:
        if isinstance(rows, DataFrame):
            self._gather_frame(None, rows)
        elif isinstance(rows, Batches):
            outlet, zone, shape = self._outlet, self.context.time_zone, self._shape(None, rows.schema)
            schema = shape.schema or rows.schema
            self._deliver(None, [], shape)
            for batch in self._accepted(
                rows.rdd.mapPartitions(lambda part: outlet.batches(part, schema, zone)).collect()
            ):
                self._deliver(None, batch, shape)
        else:
            self._gather(_an_rdd(rows).mapPartitions(self._outlet.chunks))

    def _gather(self, chunks: RDD[Tagged]) -> None:
        for port, chunk in chunks.collect():
            if port == ERROR_PORT:
                self.result.errors += chunk
            else:
                self._deliver(port, chunk, self._shape(port))

    def _gather_frame(self, port: Port, frame: DataFrame) -> None:
        stage, batches = self.context.stage_name, frames.to_batches(frame).collect()
        if port == ERROR_PORT:
            self.result.errors += [error for batch in batches for error in frames.error_records(stage, batch)]
            return
        found = Schema.from_spark(frame.schema)
        shape = self._shape(port, found)
        self._deliver(port, [], shape)
        for batch in batches:
            for tag, chunk in conformed(stage, batch, shape.schema or found, self.context.time_zone):
                if tag is None:
                    self._deliver(port, chunk, shape)
                elif isinstance(self.plugin, SparkSource):
                    self.result.errors += chunk
                else:
                    raise MisfitError(f"a row breaks its output schema: {chunk[0].message}", "Correct one of them.")

    def _deliver(self, port: Port, chunk: Chunk, shape: Shape) -> None:
        if self.wanted:
            inlet, shape = Inlet(self.context.stage_name, shape, self.wanted), self.wanted
            chunk = [row for rows in self._accepted(inlet.as_objects([chunk])) for row in rows] if len(chunk) else []
        elif shape.schema and not isinstance(chunk, list):
            chunk = decode_batch(chunk, shape.schema)
        if port is None:
            self.result.output += chunk
            self.result.schema = shape.schema
        else:
            self.result.ports.setdefault(port, []).extend(chunk)
            self.result.port_schemas[port] = shape.schema


def _an_rdd(returned: object) -> RDD[Any]:
    if not isinstance(returned, RDD):
        raise PluginError(f"the plugin returned {brief(returned)}", "Return an RDD.")
    return returned
