"""Conditions and actions."""

from pipeline_exec.builtin.control.arguments import ArgumentSetter
from pipeline_exec.builtin.control.conditional import Conditional
from pipeline_exec.builtin.control.file_actions import FileDelete, FileMove

__all__ = ["ArgumentSetter", "Conditional", "FileDelete", "FileMove"]
