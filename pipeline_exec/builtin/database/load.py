"""One sink's rows on their way from the staging table to the target.

Beside the staging table is a small list of the task attempts whose rows count. It also holds the mark that the load
is still due, which the publishing transaction deletes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import sqlalchemy as sa

from pipeline_exec.builtin.database.dialects import Database
from pipeline_exec.builtin.database.dialects.portable import Table

ATTEMPT, ROW = "headrace_attempt", "headrace_row"
_DUE = 0


@attrs.frozen(kw_only=True)
class Load:
    target: Table
    staged: Table
    columns: Sequence[str]
    mode: str
    keys: Sequence[str]
    before: Sequence[str]
    after: Sequence[str]
    definition: str
    """The columns to create the target with, if it is missing."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Load:
        return cls(**{**data, "target": Table(**data["target"]), "staged": Table(**data["staged"])})

    @property
    def attempts(self) -> Table:
        return Table(self.target.schema, f"{self.staged.name}_due")

    def create(self, database: Database, connection: sa.Connection) -> None:
        """The mark comes first, as it is what tells `drop` that a created target was never published."""
        quoted, options = database.quoted, database.TABLE_OPTIONS
        connection.execute(sa.text(f"CREATE TABLE {quoted(self.attempts)} ({ATTEMPT} BIGINT PRIMARY KEY) {options}"))
        self.accept(connection, [_DUE])
        if self.definition:
            connection.execute(sa.text(f"CREATE TABLE {quoted(self.target)} ({self.definition}) {options}"))
        # The outer join gives the target's types and collations without its constraints.
        columns = "".join(f"t.{quoted(name)} AS {quoted(name)}, " for name in self.columns)
        connection.execute(
            sa.text(
                f"CREATE TABLE {quoted(self.staged)} {options} AS SELECT {columns} a.{ATTEMPT}, a.{ATTEMPT} AS {ROW} "
                f"FROM {quoted(self.attempts)} a LEFT JOIN {quoted(self.target)} t ON 1 = 0 WHERE 1 = 0"
            )
        )
        connection.commit()

    def accept(self, connection: sa.Connection, attempts: Iterable[int]) -> None:
        if rows := [{ATTEMPT: attempt} for attempt in attempts]:
            connection.execute(self.attempts.clause([ATTEMPT]).insert(), rows)
        connection.commit()

    def claim(self, connection: sa.Connection) -> bool:
        """Delete the mark, and return whether it was there. Waits for a dead run's commit that is under way."""
        attempts = self.attempts.clause([ATTEMPT])
        return connection.execute(attempts.delete().where(attempts.c[ATTEMPT] == _DUE)).rowcount > 0

    def erase(self, connection: sa.Connection) -> None:
        if self.mode == "overwrite":
            connection.execute(self.target.clause().delete())

    def apply(self, database: Database, connection: sa.Connection) -> None:
        target, staged = self.target.clause(self.columns), self.staged.clause([*self.columns, ATTEMPT, ROW])
        counts = staged.c[ATTEMPT].in_(sa.select(*self.attempts.clause([ATTEMPT]).c))
        if self.mode != "upsert":
            rows = sa.select(*(staged.c[name] for name in self.columns)).where(counts)
            rows = rows.order_by(staged.c[ROW]) if database.INSERTS_IN_ORDER else rows
            connection.execute(target.insert().from_select(self.columns, rows))
            return
        # The databases' own upserts need every required column, and MariaDB's matches any unique key, not only ours.
        age = sa.func.row_number().over(
            partition_by=[staged.c[key] for key in self.keys], order_by=staged.c[ROW].desc()
        )
        aged = sa.select(*staged.c, age.label("headrace_age")).where(counts).subquery("headrace_aged")
        is_last = aged.c.headrace_age == 1

        def matching(rows: sa.FromClause) -> sa.ColumnElement[bool]:
            return sa.and_(*(target.c[key] == rows.c[key] for key in self.keys))

        def unmatched(rows: sa.FromClause) -> sa.Select[Any]:
            chosen = sa.select(*(rows.c[name] for name in self.columns))
            return chosen.select_from(rows.outerjoin(target, matching(rows))).where(target.c[self.keys[0]].is_(None))

        if changes := {target.c[name]: aged.c[name] for name in self.columns if name not in self.keys}:
            connection.execute(target.update().values(changes).where(matching(aged), is_last))
        # MariaDB refuses an insert that lacks a required column even if it has no rows.
        if connection.execute(unmatched(staged).where(counts).limit(1)).first():
            new = unmatched(aged).where(is_last).order_by(aged.c[ROW])
            connection.execute(target.insert().from_select(self.columns, new))

    def drop(self, database: Database, connection: sa.Connection) -> None:
        doomed = [self.staged, self.attempts]
        if self.definition and self._left_unused(connection):
            doomed.insert(1, self.target)
        for table in doomed:
            connection.execute(sa.text(f"DROP TABLE IF EXISTS {database.quoted(table)}"))
        connection.commit()

    def _left_unused(self, connection: sa.Connection) -> bool:
        catalog, attempts = sa.inspect(connection), self.attempts.clause([ATTEMPT])
        if not all(catalog.has_table(table.name, table.schema) for table in (self.attempts, self.target)):
            return False
        is_due = connection.scalar(sa.select(sa.exists().where(attempts.c[ATTEMPT] == _DUE)))
        return bool(is_due) and not connection.scalar(sa.select(sa.exists().select_from(self.target.clause())))
