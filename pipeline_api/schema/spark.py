"""Field types as Spark SQL types, and back. None of this needs a JVM."""

from collections.abc import Iterable

from pyspark.sql import types as sql

from pipeline_api.schema.model import Field, FieldType, Kind, SchemaError

_SCALARS: dict[Kind, sql.DataType] = {
    Kind.BOOLEAN: sql.BooleanType(),
    Kind.INT: sql.IntegerType(),
    Kind.LONG: sql.LongType(),
    Kind.FLOAT: sql.FloatType(),
    Kind.DOUBLE: sql.DoubleType(),
    Kind.ENUM: sql.StringType(),
    Kind.STRING: sql.StringType(),
    Kind.BYTES: sql.BinaryType(),
    Kind.DATE: sql.DateType(),
    Kind.TIME: sql.TimeType(),
    Kind.TIMESTAMP: sql.TimestampType(),
    Kind.DURATION: sql.DayTimeIntervalType(),
}
_KINDS: dict[type, Kind] = {type(spark): kind for kind, spark in _SCALARS.items()} | {
    sql.ByteType: Kind.INT,
    sql.ShortType: Kind.INT,
    sql.CharType: Kind.STRING,
    sql.VarcharType: Kind.STRING,
    sql.NullType: Kind.STRING,
    sql.TimestampNTZType: Kind.TIMESTAMP,
}


def to_spark_struct(fields: Iterable[Field]) -> sql.StructType:
    # Always nullable: Spark reads a null in a column declared otherwise as 0, without a word.
    return sql.StructType([sql.StructField(field.name, _to_spark_type(field.type)) for field in fields])


def _to_spark_type(type_: FieldType) -> sql.DataType:
    match type_.kind:
        case Kind.DECIMAL:
            return sql.DecimalType(type_.precision, type_.scale)
        case Kind.ARRAY:
            return sql.ArrayType(_to_spark_type(type_.items))
        case Kind.MAP:
            return sql.MapType(_to_spark_type(type_.keys), _to_spark_type(type_.items))
        case Kind.RECORD:
            return to_spark_struct(type_.children)
    return _SCALARS[type_.kind]


def from_spark_type(spark: sql.DataType, name: str = "") -> FieldType:
    if isinstance(spark, sql.StructType):
        fields = tuple(Field(field.name, from_spark_type(field.dataType, field.name)) for field in spark.fields)
        type_ = FieldType(Kind.RECORD, children=fields)
    elif isinstance(spark, sql.DecimalType):
        type_ = FieldType.decimal(spark.precision, spark.scale)
    elif isinstance(spark, sql.ArrayType):
        type_ = FieldType.array(from_spark_type(spark.elementType, name))
    elif isinstance(spark, sql.MapType):
        type_ = FieldType.map(from_spark_type(spark.keyType, name), from_spark_type(spark.valueType, name))
    elif type(spark) in _KINDS:
        type_ = FieldType(_KINDS[type(spark)])
    else:
        raise SchemaError(
            f'the column "{name}" has the type {spark.simpleString()}, which an edge cannot carry',
            "Cast it, or drop it.",
        )
    return type_.with_nullable()
