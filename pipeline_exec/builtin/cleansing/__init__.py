"""The Clean plugin and its rules."""

from pipeline_exec.builtin.cleansing.clean import Clean

__all__ = ["Clean"]
