"""The standard plugins. They are found by entry point like any others, and use the public API only."""
