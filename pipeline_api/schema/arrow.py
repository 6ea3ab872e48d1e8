"""Field types as Arrow types, and back. Arrow's side is always nullable; edges enforce required fields."""

from collections.abc import Iterable

import pyarrow as pa

from pipeline_api.schema.model import Field, FieldType, Kind, SchemaError

_SCALARS = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.INT: pa.int32(),
    Kind.LONG: pa.int64(),
    Kind.FLOAT: pa.float32(),
    Kind.DOUBLE: pa.float64(),
    Kind.STRING: pa.string(),
    Kind.ENUM: pa.string(),
    Kind.BYTES: pa.binary(),
    Kind.DATE: pa.date32(),
    Kind.TIME: pa.time64("us"),
    Kind.TIMESTAMP: pa.timestamp("us", "UTC"),
    Kind.DURATION: pa.duration("us"),
}
_KINDS_BY_TEST = {
    Kind.BOOLEAN: "boolean",
    Kind.INT: "int8 int16 int32 uint8 uint16",
    Kind.LONG: "int64 uint32 uint64",
    Kind.FLOAT: "float16 float32",
    Kind.DOUBLE: "float64",
    Kind.STRING: "string large_string string_view null",
    Kind.BYTES: "binary large_binary binary_view fixed_size_binary",
    Kind.DATE: "date",
    Kind.TIME: "time",
    Kind.TIMESTAMP: "timestamp",
    Kind.DURATION: "duration",
    Kind.DECIMAL: "decimal",
    Kind.MAP: "map",
    Kind.ARRAY: "list large_list fixed_size_list",
    Kind.RECORD: "struct",
}
_TESTS = [(getattr(pa.types, f"is_{name}"), kind) for kind, names in _KINDS_BY_TEST.items() for name in names.split()]


def to_arrow_type(type_: FieldType) -> pa.DataType:
    match type_.kind:
        case Kind.DECIMAL:
            return pa.decimal128(type_.precision, type_.scale)
        case Kind.ARRAY:
            return pa.list_(to_arrow_type(type_.items))
        case Kind.MAP:
            return pa.map_(to_arrow_type(type_.keys), to_arrow_type(type_.items))
        case Kind.RECORD:
            return pa.struct([(field.name, to_arrow_type(field.type)) for field in type_.children])
    return _SCALARS[type_.kind]


def from_arrow_fields(fields: Iterable[pa.Field]) -> tuple[Field, ...]:
    return tuple(Field(field.name, from_arrow_type(field.type, field.name)) for field in fields)


def from_arrow_type(arrow: pa.DataType, name: str) -> FieldType:
    if pa.types.is_dictionary(arrow):
        return from_arrow_type(arrow.value_type, name)
    match next((kind for test, kind in _TESTS if test(arrow)), None):
        case None:
            raise SchemaError(f'the field "{name}" has the unsupported type {arrow}', "Leave it out with a schema.")
        case Kind.DECIMAL:
            type_ = FieldType.decimal(arrow.precision, arrow.scale)
        case Kind.ARRAY:
            type_ = FieldType.array(from_arrow_type(arrow.value_type, name))
        case Kind.MAP:
            type_ = FieldType.map(from_arrow_type(arrow.key_type, name), from_arrow_type(arrow.item_type, name))
        case Kind.RECORD:
            type_ = FieldType(Kind.RECORD, children=from_arrow_fields(arrow))
        case kind:
            type_ = FieldType(kind)
    return type_.with_nullable()
