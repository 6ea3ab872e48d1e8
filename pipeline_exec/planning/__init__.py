"""From a `PipelineSpec` to a checked `Plan`. Nothing here starts a JVM or writes a file."""
