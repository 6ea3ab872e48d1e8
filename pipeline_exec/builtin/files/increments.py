"""Picking the files that no committed run has read."""

from pipeline_api import PluginError, SparkExecutionPluginContext
from pipeline_exec.builtin.files.listing import InputFile


def new_files(context: SparkExecutionPluginContext, files: list[InputFile], if_changed: str) -> list[InputFile]:
    """The position lists every file by name. A time alone would miss one that arrives with an old timestamp."""
    seen = context.get_position({})
    if not isinstance(seen, dict):
        raise PluginError("its position is not a list of files", "Clear it with `headrace positions reset`.")
    stamps = {str(file): [file.size, file.modified_ns] for file in files}
    changed = [name for name, stamp in stamps.items() if seen.get(name, stamp) != stamp]
    if changed and if_changed == "error":
        raise PluginError(
            f"{changed[0]} has changed since an earlier run read it",
            'Give new data a new name, or set "changedFiles" to "read" or "skip".',
        )
    for name in changed:
        context.logger.warning('%s has changed, and "changedFiles" says to %s it', name, if_changed)
    # An empty file may be one whose writer has only just begun.
    context.set_position(seen | {name: stamp for name, stamp in stamps.items() if stamp[0] or name in seen})
    again = set(changed if if_changed == "read" else ())
    return [file for file in files if str(file) not in seen or str(file) in again]
