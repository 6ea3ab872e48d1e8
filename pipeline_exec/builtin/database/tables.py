"""Finding the table that a user names."""

import re

import sqlalchemy as sa

from pipeline_api import PluginError
from pipeline_exec.builtin.database.columns import choices, closest
from pipeline_exec.builtin.database.dialects import Database
from pipeline_exec.builtin.database.dialects.portable import Table

_PART = r"""\s*("(?:[^"]|"")+"|`(?:[^`]|``)+`|[^."`]*[^."`\s])\s*"""


def parse_table(text: str) -> Table:
    if not (parts := re.fullmatch(rf"(?:{_PART}\.)?{_PART}", text)):
        raise PluginError(f'"{text}" is not the name of a table', "Write name or schema.name, and quote any other dot.")
    return Table(parts[1] and _unquoted(parts[1]), _unquoted(parts[2]))


def _unquoted(part: str) -> str:
    return part[1:-1].replace(part[0] * 2, part[0]) if part[0] in '"`' else part


class MissingTable(PluginError):
    """`table` is where it would be."""

    table: Table


def find_table(database: Database, connection: sa.Connection, text: str) -> Table:
    """Return the table in the database's own spelling."""
    given, catalog = parse_table(text), sa.inspect(connection)
    schema = given.schema and closest(given.schema, catalog.get_schema_names())
    if given.schema and not schema:
        remedy = choices(given.schema, catalog.get_schema_names(), "schemas")
        raise PluginError(f'there is no schema "{given.schema}" in {database}', remedy)
    if not schema and not catalog.default_schema_name and not database.url.database:
        raise PluginError(f"{database} has no default schema", f"Name one in the URL, or write schema.{given.name}.")
    if catalog.has_table(given.name, schema):
        return Table(schema, given.name)
    names = [*catalog.get_table_names(schema), *catalog.get_view_names(schema)]
    if name := closest(given.name, names):
        return Table(schema, name)
    error = MissingTable(f'there is no table "{given}" in {database}', choices(given.name, names, "tables"))
    error.table = Table(schema, given.name)
    raise error
