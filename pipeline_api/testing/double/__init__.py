"""A test double of Spark's RDD API that runs in this process. PySpark's own code does most of the work."""
