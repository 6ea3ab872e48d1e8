"""Plugins and pipelines to copy from."""
