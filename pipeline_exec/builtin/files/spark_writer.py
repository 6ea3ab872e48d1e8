"""Writing ORC and Avro, which Spark encodes."""

from pyspark.sql import DataFrame, functions
from pyspark.sql.types import StringType

from pipeline_api import Location
from pipeline_exec.builtin.files import hive
from pipeline_exec.builtin.files.listing import is_hidden
from pipeline_exec.builtin.files.parts import keep_only, writing
from pipeline_exec.builtin.files.properties import SPARK_FORMATS
from pipeline_exec.builtin.files.sink_config import SinkConfig


def write_with_spark(frame: DataFrame, config: SinkConfig, folder: Location) -> list[str]:
    """Fill a folder with part files, and return their relative paths."""
    for name in config.partition_by:
        if frame.schema[name].dataType == StringType():
            frame = _refusing_null_lookalikes(frame, name, config.format)
    writer = (frame.coalesce(1) if config.single_file else frame).write.format(SPARK_FORMATS[config.format])
    if config.codec:
        writer = writer.option("compression", "uncompressed" if config.codec == "none" else config.codec)
    if config.partition_by:
        writer = writer.partitionBy(*config.partition_by)
    writer.mode("append").save(folder.url)
    with writing(config.path):
        listed = folder.list(recursive=True).items()
        names = [name for name, info in listed if info.is_file and not any(map(is_hidden, name.split("/")))]
        keep_only(folder, names)
    return names


def _refusing_null_lookalikes(frame: DataFrame, name: str, format_: str) -> DataFrame:
    column = frame["`" + name.replace("`", "``") + "`"]
    message = (
        f"{name} is empty text, which a partition of {format_} would turn into null. Write parquet, or replace it."
    )
    return frame.withColumn(
        name, functions.when(column.isin("", hive.NULL), functions.raise_error(message)).otherwise(column)
    )
