"""The properties of the File source."""

from __future__ import annotations

import re
from typing import Any, Literal

import attrs

from pipeline_api import DatePattern, Field, FieldType, PluginError, Schema
from pipeline_exec.builtin.files.notation import Notation
from pipeline_exec.builtin.files.properties import check_delimiter, check_no_hadoop_settings, separator


def _check_regex(_config: object, _attribute: object, text: str | None) -> None:
    try:
        re.compile(text or "")
    except re.error as error:
        raise PluginError(f"it is not a regular expression: {error}", "Write .*\\.csv rather than *.csv.") from None


def _check_encoding(_config: object, _attribute: object, name: str) -> None:
    try:
        "a".encode(name or "UTF-8")
    except LookupError:
        raise PluginError(f'"{name}" is not an encoding', "Use a name such as UTF-8, UTF-16 or windows-1252.") from None


def _check_copy_header(_config: object, _attribute: object, copies: bool) -> None:
    if copies:
        raise PluginError(
            "repeating the header in each split is not supported, as the rows would depend on the splits",
            'Remove it, and read the file as csv with "skipHeader".',
        )


def _check_grouping_mark(config: SourceConfig, _attribute: object, mark: str | None) -> None:
    if mark and (mark not in (",", ".", "'", "’", " ", "_") or mark == config.decimal_mark):
        raise PluginError(
            f'"{mark}" cannot group digits',
            'Use a comma, a point, an apostrophe, an underscore or a space, other than the "decimalMark".',
        )


def _check_pattern(_config: object, attribute: attrs.Attribute[Any], pattern: DatePattern | None) -> None:
    if pattern is None:
        return
    letters = pattern.letters
    if attribute.name != "time_format" and letters & set("yMdD") not in (set("yMd"), set("yD"), set("yM")):
        raise PluginError(f'"{pattern.text}" does not spell a date', "Use yyyy for the year, MM the month, dd the day.")
    if "h" in letters and "a" not in letters:
        raise PluginError(f'"{pattern.text}" has a 12-hour clock but no AM or PM', "Use HH, or add the letter a.")
    if (attribute.name == "time_format" and not letters & set("Hh")) or re.search("[Hh]:M|mm:S", pattern.text):
        raise PluginError(f'"{pattern.text}" does not spell a time', "Use HH for the hour, mm minutes, ss seconds.")


def _check_override(_config: object, _attribute: object, types: dict[str, str]) -> None:
    for text in types.values():
        FieldType.parse(text)


@attrs.frozen(kw_only=True)
class SourceConfig:
    path: str
    format: Literal["csv", "tsv", "delimited", "json", "text", "blob", "parquet", "orc", "avro"] = "text"
    schema: Schema | None = None
    override: dict[str, str] = attrs.field(factory=dict, validator=_check_override)
    sample_size: int = attrs.field(default=1000, validator=attrs.validators.gt(0))

    recursive: bool = False
    file_regex: str | None = attrs.field(default=None, validator=_check_regex)
    ignore_non_existing_folders: bool = False
    path_field: str | None = None
    filename_only: bool = False
    max_split_size: int = attrs.field(default=128 << 20, validator=attrs.validators.gt(0))

    file_encoding: str = attrs.field(default="UTF-8", validator=_check_encoding)
    skip_rows: int = attrs.field(default=0, validator=attrs.validators.ge(0))
    skip_header: bool = False
    columns_by: Literal["name", "position"] | None = None
    delimiter: str | None = attrs.field(default=None, validator=check_delimiter)
    enable_quoted_values: bool = True
    enable_multiline_support: bool = True
    trim: bool = True
    skip_blank_rows: bool | None = None

    null_value: tuple[str, ...] = ()
    decimal_mark: Literal[".", ","] | None = None
    grouping_mark: str | None = attrs.field(default=None, validator=_check_grouping_mark)
    date_format: DatePattern | None = attrs.field(default=None, validator=_check_pattern)
    time_format: DatePattern | None = attrs.field(default=None, validator=_check_pattern)
    timestamp_format: DatePattern | None = attrs.field(default=None, validator=_check_pattern)

    copy_header: bool = attrs.field(default=False, validator=_check_copy_header)
    file_system_properties: dict[str, str] = attrs.field(factory=dict, validator=check_no_hadoop_settings)

    @property
    def encoding(self) -> str:
        return self.file_encoding or "UTF-8"

    @property
    def separator(self) -> str:
        return separator(self.format, self.delimiter)

    @property
    def overridden(self) -> list[Field]:
        return [Field(name, FieldType.parse(text)) for name, text in self.override.items()]

    def notation(self, time_zone: str) -> Notation:
        return Notation(
            null_values=self.null_value,
            decimal_mark=self.decimal_mark,
            grouping_mark=self.grouping_mark,
            date_format=self.date_format,
            time_format=self.time_format,
            timestamp_format=self.timestamp_format,
            time_zone=time_zone,
        )
