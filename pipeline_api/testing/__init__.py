"""Test plugins in milliseconds: generated records, a run with no JVM, and the laws that every plugin should keep."""

from typing import TYPE_CHECKING

from pipeline_api.lazy import lazy_exports

if TYPE_CHECKING:
    from pipeline_api.testing.result import PluginResult
    from pipeline_api.testing.running import run_plugin

__all__ = ["PluginResult", "run_plugin"]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(__name__, {"result": "PluginResult", "running": "run_plugin"})
