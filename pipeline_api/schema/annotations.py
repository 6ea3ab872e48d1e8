"""Schemas from Python record classes and their annotations."""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import functools
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import attrs

from pipeline_api.records import Column, Precision
from pipeline_api.schema.model import Field, FieldType, Kind, Schema, SchemaError

SCALAR_KINDS: dict[type, Kind] = {
    bool: Kind.BOOLEAN,
    int: Kind.LONG,
    float: Kind.DOUBLE,
    str: Kind.STRING,
    bytes: Kind.BYTES,
    dt.date: Kind.DATE,
    dt.time: Kind.TIME,
    dt.datetime: Kind.TIMESTAMP,
    dt.timedelta: Kind.DURATION,
}
_SUPPORTED = (
    "A field can be bool, int, float, str, bytes, date, time, datetime, timedelta, a Decimal with Precision, "
    "an enum, list[...], dict[..., ...], a record class, or one of those | None."
)


@attrs.frozen
class Attribute:
    """One field of a record class, as Python sees it."""

    name: str
    parameter: str | None
    """Its name in the constructor; None if the class computes it."""
    keyword_only: bool = False
    default: Callable[[], Any] | None = None


def is_record_class(cls: object) -> bool:
    return isinstance(cls, type) and (
        attrs.has(cls) or dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


@functools.lru_cache(maxsize=1024)
def attributes_of(cls: Any) -> tuple[Attribute, ...]:
    """List the fields of an attrs class, a dataclass or a NamedTuple."""
    if attrs.has(cls):
        return tuple(
            Attribute(field.name, field.alias if field.init else None, field.kw_only, _attrs_default(field.default))
            for field in attrs.fields(cls)
        )
    if dataclasses.is_dataclass(cls):
        return tuple(
            Attribute(field.name, field.name if field.init else None, field.kw_only is True, _dataclass_default(field))
            for field in dataclasses.fields(cls)
        )
    defaults = cls._field_defaults
    return tuple(
        Attribute(name, name, False, _constant(defaults[name]) if name in defaults else None) for name in cls._fields
    )


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


def _attrs_default(default: Any) -> Callable[[], Any] | None:
    if default is attrs.NOTHING:
        return None
    if isinstance(default, typing.cast(type, attrs.Factory)):
        factory: Any = default
        # A default that needs the finished record cannot fill a column.
        return None if factory.takes_self else factory.factory
    return _constant(default)


def _dataclass_default(field: dataclasses.Field[Any]) -> Callable[[], Any] | None:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory
    return None if field.default is dataclasses.MISSING else _constant(field.default)


def hints_of(cls: type) -> dict[str, Any]:
    """Resolve a class's annotations, also when they are postponed."""
    try:
        return typing.get_type_hints(cls, include_extras=True)
    except (NameError, TypeError, ValueError, AttributeError) as error:
        raise SchemaError(
            f"the annotations of {cls.__qualname__} cannot be resolved: {error}",
            "Define or import every type that it names at the top level of its module.",
        ) from None


def unwrap(hint: Any) -> tuple[Any, bool, list[object]]:
    """Split an annotation into its bare type, whether it allows None, and its `Annotated` extras."""
    nullable = False
    extras: list[object] = []
    while True:
        if get_origin(hint) is Annotated:
            hint, *more = get_args(hint)
            extras += more
        elif is_union(hint) and type(None) in get_args(hint):
            hint, nullable = without(hint, type(None)), True
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        else:
            return hint, nullable, extras


def is_union(hint: object) -> bool:
    return get_origin(hint) in (Union, types.UnionType)


def without(union: Any, member: type) -> Any:
    """Remove one member from a union."""
    return Union[tuple(part for part in get_args(union) if part is not member)]  # noqa: UP007


def type_name(hint: object) -> str:
    if is_union(hint):
        return " | ".join(map(type_name, get_args(hint)))
    if get_origin(hint) and get_args(hint):
        return f"{type_name(get_origin(hint))}[{', '.join(map(type_name, get_args(hint)))}]"
    return {type(None): "None", ...: "..."}.get(hint) or getattr(hint, "__name__", repr(hint))


@functools.lru_cache(maxsize=1024)
def enum_symbols(cls: type[enum.Enum]) -> dict[enum.Enum, str]:
    """Map members to the text that stores them: their values if those are all text, or else their names."""
    by_value = all(isinstance(member.value, str) for member in cls)
    return {member: member.value if by_value else str(member.name) for member in cls}


@functools.lru_cache(maxsize=1024)
def columns_of(cls: type) -> dict[str, str]:
    """Map a record class's attribute names to their column names."""
    hints = hints_of(cls)
    columns = {}
    for attribute in attributes_of(cls):
        renamed = [extra.name for extra in unwrap(hints.get(attribute.name))[2] if isinstance(extra, Column)]
        columns[attribute.name] = renamed[0] if renamed else attribute.name
    return columns


@functools.lru_cache(maxsize=1024)
def schema_of(cls: type, enclosing: tuple[type, ...] = ()) -> Schema:
    if not is_record_class(cls):
        raise SchemaError(f"{type_name(cls)} is not a record type", "Use an attrs class, a dataclass or a NamedTuple.")
    if cls in enclosing:
        raise SchemaError(f"{cls.__name__} contains itself, which Spark cannot store", "Nest another class, or a key.")
    hints, columns = hints_of(cls), columns_of(cls)
    fields = []
    for attribute in attributes_of(cls):
        try:
            type_ = type_of(hints.get(attribute.name, Any), (*enclosing, cls))
        except SchemaError as error:
            raise SchemaError(f"{cls.__name__}.{attribute.name}: {error.message}", error.remedy) from None
        default = attribute.default and functools.partial(_plain_default, attribute.default)
        fields.append(Field(columns[attribute.name], type_, default))
    return Schema(fields, cls)


def _plain_default(factory: Callable[[], Any]) -> Any:
    from pipeline_api.values import plain

    return plain(factory())


def type_of(annotation: Any, enclosing: tuple[type, ...] = ()) -> FieldType:
    """Return the field type that an annotation stands for."""
    hint, nullable, extras = unwrap(annotation)
    return _bare_type(hint, extras, enclosing).with_nullable(nullable)


def _bare_type(hint: Any, extras: list[object], enclosing: tuple[type, ...]) -> FieldType:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Decimal:
        for extra in extras:
            if isinstance(extra, Precision):
                return FieldType.decimal(extra.precision, extra.scale)
        raise SchemaError("a Decimal needs its digits", "Write Annotated[Decimal, Precision(12, 2)].")
    if origin in (list, Sequence) and arguments:
        return FieldType.array(type_of(arguments[0], enclosing))
    if origin in (dict, Mapping) and arguments:
        return FieldType.map(*(type_of(argument, enclosing) for argument in arguments))
    if origin is Literal and all(isinstance(argument, str) for argument in arguments):
        return FieldType(Kind.ENUM, symbols=arguments)
    if hint in SCALAR_KINDS:
        return FieldType(SCALAR_KINDS[hint])
    if is_record_class(hint):
        return schema_of(hint, enclosing).as_type()
    if isinstance(hint, type) and issubclass(hint, enum.Enum) and not issubclass(hint, enum.Flag):
        return FieldType(Kind.ENUM, symbols=tuple(enum_symbols(hint).values()), python=hint)
    raise SchemaError(f"{type_name(hint)} cannot be stored in a column", _SUPPORTED)
