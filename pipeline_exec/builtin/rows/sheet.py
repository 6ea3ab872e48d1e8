"""A DataFrame whose fields are being reworked, and whose rows may be rejected on the way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import StructType

from pipeline_api import ERROR_PORT, FieldType, PluginError, Schema, SparkExecutionPluginContext
from pipeline_exec.builtin.columns import column
from pipeline_exec.builtin.relational.base import users_sql
from pipeline_exec.builtin.rows.kernels import spark_type

_SHOWN_CHARACTERS = 60


class Sheet:
    """Fields by name, over working columns that are only ever added to.

    So a `Column` taken from the sheet keeps its meaning, and a rejected row still has the values that it came with.
    """

    def __init__(self, frame: DataFrame, schema: Schema, context: SparkExecutionPluginContext) -> None:
        self.context = context
        self.types: dict[str, FieldType] = {field.name: field.type for field in schema}
        self._prefix = "_column"
        while any(name.startswith(self._prefix) for name in self.types):
            self._prefix += "_"
        self._source, self._width = frame, 0
        names = self._new_names(len(frame.columns))
        self._frame = frame.toDF(*names)
        self._inputs = dict(zip(frame.columns, map(sql.col, names), strict=True))
        self._values = dict(self._inputs)
        self._faults: list[Column] = []
        self._pending: list[Column] | None = None
        self.runs_users_code = False
        """If so, the stage computes its rows by itself, so that a failure is not blamed on the next one."""

    def _new_names(self, count: int) -> list[str]:
        self._width += count
        return [f"{self._prefix}{index}" for index in range(self._width - count, self._width)]

    def __getitem__(self, name: str) -> Column:
        return self._values[name]

    def put(self, name: str, values: Column, type_: FieldType) -> None:
        self._values[name], self.types[name] = values, type_

    def held(self, values: Column) -> Column:
        """Compute an expression once, however often the result is used."""
        (name,) = self._new_names(1)
        if self._pending is None:
            self._frame = self._frame.withColumn(name, values)
        else:
            self._pending.append(values.alias(name))
        return sql.col(name)

    @contextmanager
    def side_by_side(self) -> Iterator[None]:
        """Add what is held meanwhile in one step, as a step for each field takes time quadratic in their number."""
        self._pending = []
        yield
        self._frame, self._pending = self._frame.select("*", *self._pending), None

    def row(self) -> Column:
        """Return all fields as a struct, in order."""
        return sql.struct(*(values.alias(f"_{index}") for index, values in enumerate(self._values.values())))

    def select(self, expressions: Mapping[str, str]) -> dict[str, tuple[Column, FieldType]]:
        """Evaluate users' SQL as one SELECT over the input, where `*` is just its fields. Call it before all else."""
        if not expressions:
            return {}
        inputs = list(map(column, self._source.columns))
        with users_sql("expression"):
            frame = self._source.select(*inputs, *(sql.expr(text).alias(name) for name, text in expressions.items()))
            found = [Schema.from_spark(StructType([field])) for field in frame.schema.fields[len(inputs) :]]
        if len(found) != len(expressions):
            raise PluginError("an expression gives several columns", "Wrap them in struct(...).")
        self.runs_users_code = True
        names = self._new_names(len(found))
        self._frame = frame.toDF(*self._frame.columns, *names)
        fields = zip(names, (schema.fields[0] for schema in found), strict=True)
        return {field.name: (sql.col(name).cast(spark_type(field.type)), field.type) for name, field in fields}

    def condition(self, text: str, seen_as: Mapping[str, Column]) -> Column:
        """Evaluate a user's SQL condition over the fields as they are now, or as `seen_as` has them."""
        self.runs_users_code = True
        visible = self._values | dict(seen_as)
        (name,) = self._new_names(1)
        with users_sql("condition"):
            named = self._frame.select("*", *(values.alias(field) for field, values in visible.items()))
            # A row that is already rejected may hold values on which the condition would fail.
            self._frame = named.withColumn(name, sql.when(self.sound(), sql.expr(text))).drop(*visible)
        if (found := self._frame.schema[name].dataType.simpleString()) != "boolean":
            raise PluginError(f"the condition {text} gives {found}", "Write one that is true or false.")
        return sql.col(name)

    def totals(self, aggregates: Sequence[Column]) -> list[object]:
        """Aggregate the rows that are not rejected. It runs a job, so the stage cannot be `single_pass`."""
        return list(self._frame.where(self.sound()).agg(*aggregates).collect()[0])

    def reject(self, where: Column, *message: str | Column, code: int = 0) -> None:
        """Reject some rows. The first fault of a row is the one that it is rejected for."""
        text = sql.concat(*(sql.lit(part) for part in message))
        self._faults.append(sql.when(where, sql.struct(text.alias("message"), sql.lit(code).alias("code"))))

    def reject_value(self, where: Column, name: str, values: Column, fault: str) -> None:
        """Reject some rows with the message `name is "value", which fault`."""
        self.reject(
            where, f'{name} is "', sql.left(values.cast("string"), sql.lit(_SHOWN_CHARACTERS)), '", which ', fault
        )

    def checked(self, attempt: Column, code: int = 0) -> Column:
        """Return the values of a `kernels.attempt`, and reject the rows that have a fault."""
        result = self.held(attempt)
        self.reject(result["fault"].isNotNull(), result["fault"], code=code)
        return result["value"]

    def sound(self) -> Column:
        """Whether a row has not been rejected so far."""
        return sql.coalesce(*self._faults).isNull() if self._faults else sql.lit(True)

    def keep(self, where: Column) -> None:
        """Filter the rows. A rejected one stays, to be reported."""
        self._frame = self._frame.where(~self.sound() | where)

    def spread(self, structs: Column) -> Column:
        """Repeat each row for every item of an array of structs, and return the item. A rejected row stays single."""
        item = self.held(sql.explode_outer(sql.when(self.sound(), structs)))
        self.keep(item.isNotNull())
        return item

    def sort(self, keys: Sequence[Column]) -> None:
        self._frame = self._frame.orderBy(*keys)

    def ports(self, names: Sequence[str]) -> dict[str | None, DataFrame]:
        """Return these fields of the sound rows and, if any row could be rejected, the error port."""
        if not self._faults:
            output = self._frame.select(*(self[name].alias(name) for name in names))
            return {None: output.localCheckpoint() if self.runs_users_code else output}
        original = sql.struct(*(values.alias(name) for name, values in self._inputs.items()))
        # Both ports read this one result, so the input is still pulled once.
        judged = self._frame.select(
            sql.coalesce(*self._faults).alias("fault"),
            original.alias("original"),
            *(self[name].alias(f"_{index}") for index, name in enumerate(names)),
        )
        fault = sql.col("fault")
        judged = judged.withColumn("original", sql.when(fault.isNotNull(), sql.col("original"))).localCheckpoint()
        kept = [sql.col("original")[name].alias(name) for name in self._inputs if name not in ("_message", "_code")]
        return {
            None: judged.where(fault.isNull()).drop("fault", "original").toDF(*names),
            ERROR_PORT: judged.where(fault.isNotNull()).select(
                *kept, fault["message"].alias("_message"), fault["code"].alias("_code")
            ),
        }
