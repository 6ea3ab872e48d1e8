"""From a `Plan` to a `RunReport`: Spark, the lifecycle, edges, accounting and the commit."""
