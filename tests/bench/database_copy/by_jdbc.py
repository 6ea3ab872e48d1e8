"""The same copy with Spark's JDBC reader and writer, tuned: one split a core, large batches and rewritten inserts."""

import sys

from pyspark.sql import SparkSession

url, jar, rows = sys.argv[1:]
spark = SparkSession.builder.config("spark.driver.extraClassPath", jar).config("spark.ui.enabled", False).getOrCreate()
options = {"fetchsize": "10000", "batchsize": "10000", "reWriteBatchedInserts": "true"}
splits = spark.sparkContext.defaultParallelism
spark.read.jdbc(url, "sales", "id", 1, int(rows), splits, properties=options).write.jdbc(url, "copy", "append", options)
