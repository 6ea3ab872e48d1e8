"""PostgreSQL, whose rows travel through COPY."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import sqlalchemy as sa

from pipeline_api import FieldType, Kind
from pipeline_exec.builtin.database.columns import MOST_DIGITS, NUMBERS, Column, nullable
from pipeline_exec.builtin.database.dialects.portable import CONNECT_SECONDS, LOCK_SECONDS, Database, Table, Values

_KINDS = {
    "bool": Kind.BOOLEAN,
    "int2": Kind.INT,
    "int4": Kind.INT,
    "int8": Kind.LONG,
    "oid": Kind.LONG,
    "float4": Kind.FLOAT,
    "float8": Kind.DOUBLE,
    "numeric": Kind.DECIMAL,
    "bytea": Kind.BYTES,
    "date": Kind.DATE,
    "time": Kind.TIME,
    "timestamp": Kind.TIMESTAMP,
    "timestamptz": Kind.TIMESTAMP,
    "interval": Kind.DURATION,
}
_SETTINGS = {
    "client_encoding": "UTF8",
    "datestyle": "ISO, YMD",
    "intervalstyle": "postgres",
    "bytea_output": "hex",
    "extra_float_digits": "3",
}


class Postgres(Database):
    INSERTS_IN_ORDER = False
    TYPE_NAMES: ClassVar[Mapping[Kind, str]] = {
        **Database.TYPE_NAMES,
        **dict.fromkeys((Kind.ARRAY, Kind.MAP, Kind.RECORD), "JSON"),
        Kind.BYTES: "BYTEA",
        Kind.TIMESTAMP: "TIMESTAMPTZ",
    }

    def _arguments(self) -> dict[str, Any]:
        return {"connect_timeout": self.url.query.get("connect_timeout", CONNECT_SECONDS), "client_encoding": "UTF8"}

    def _set_up(self, connection: sa.Connection) -> None:
        settings = _SETTINGS | {"timezone": self.time_zone}
        if self.staging:
            settings["lock_timeout"] = f"{LOCK_SECONDS}s"
        connection.execute(sa.select(*(sa.func.set_config(key, value, False) for key, value in settings.items())))

    def _words_of(self, error: BaseException) -> str:
        report = getattr(error, "diag", None)
        if not report or not report.message_primary:
            return str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:")
        column = (report.context or "").partition(", column ")[2]
        return "; ".join(filter(None, (report.message_primary, report.message_detail, column and f"column {column}")))

    def identity(self, connection: sa.Connection) -> str:
        facts = "pg_postmaster_start_time(), current_database(), current_user, current_schemas(false)"
        return str(connection.exec_driver_sql(f"SELECT {facts}").one())

    def _columns_of(self, cursor: Any) -> list[Column]:
        return [_column(described, cursor.adapters.types) for described in cursor.description]

    def scale_of(self, connection: sa.Connection, column: str, rows: str) -> int | None:
        finite = f"abs({column}) < 1e{MOST_DIGITS}"
        sql = f"SELECT max(min_scale({column})), max(trunc(abs({column}))) FROM {rows} WHERE {finite}"
        scale, largest = connection.execute(sa.text(sql)).one()
        room = MOST_DIGITS - len(str(largest or ""))
        return None if scale is None else min(max(scale, 18), room)

    def fetch(
        self, connection: sa.Connection, sql: str, values: Mapping[str, Any], columns: Sequence[Column], size: int
    ) -> Iterator[list[Values]]:
        from pipeline_exec.builtin.database.dialects.postgres_copy import copy_out

        statement = _for_driver(connection, f"COPY (\n{sql}\n) TO STDOUT (FORMAT csv)", values)
        yield from copy_out(connection.connection.cursor(), statement, values, columns, size)

    def binder(self, column: Column) -> Callable[[Any], Any] | None:
        from pipeline_exec.builtin.database.dialects.postgres_copy import array_literal

        return array_literal if column.kind is Kind.ARRAY else None

    def insert(self, connection: sa.Connection, table: Table, names: Sequence[str], columns: list[Values]) -> None:
        from pipeline_exec.builtin.database.dialects.postgres_copy import copy_in

        with connection.begin():
            # The driver's own commit, which accepts these rows, waits for the disk.
            connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
            statement = _for_driver(connection, f"COPY {self.quoted(table)} FROM STDIN (FORMAT csv)", {})
            copy_in(connection.connection.cursor(), statement, names, columns)

    @contextmanager
    def all_or_nothing(self, connection: sa.Connection) -> Iterator[None]:
        connection.exec_driver_sql("SET CONSTRAINTS ALL DEFERRED")
        yield
        connection.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")


def _for_driver(connection: sa.Connection, sql: str, values: Mapping[str, Any]) -> str:
    """The driver reads a doubled percent sign as one only when there are values."""
    statement = str(sa.text(sql).compile(connection))
    return statement if values else statement % ()


def _column(described: Any, types: Any) -> Column:
    name, known = described.name, types.get(described.type_code)
    native = known.name if known else ""
    type_ = nullable(_KINDS.get(native, Kind.STRING))
    if type_.kind is Kind.DECIMAL and described.precision:
        scale = described.scale
        # A scale below zero or above the precision makes it a matter for the value, not the type.
        type_ = nullable(Kind.DECIMAL, max(described.precision - min(scale, 0), scale), max(scale, 0))
    if known and described.type_code == known.array_oid:
        if type_.kind in (*NUMBERS, Kind.BOOLEAN, Kind.DATE) or native in ("text", "varchar", "uuid"):
            return Column(name, FieldType.array(type_).with_nullable(), reading="to_json({})")
        return Column(name, nullable(Kind.STRING))
    if type_.kind in (Kind.TIME, Kind.TIMESTAMP, Kind.DURATION):
        return Column(name, type_, zone="UTC" if native == "timestamptz" else None, digits=described.precision)
    if type_.kind is Kind.DECIMAL and described.scale is not None and described.scale < 0:
        return Column(name, type_, digits=described.scale)
    length = 63 if native == "name" else described.display_size if native in ("varchar", "bpchar") else None
    return Column(name, type_, length=length)
