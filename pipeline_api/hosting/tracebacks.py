"""Cutting a traceback down to the plugin author's own lines."""

import re
import sysconfig
import traceback
from collections.abc import Iterable

import attrs

_FRAMEWORK = re.compile(r"/(pipeline_api|pipeline_exec|pyspark|py4j|pyarrow|marshmallow|attrs?|hypothesis)/|^<")
_STDLIB = sysconfig.get_paths()["stdlib"]


@attrs.frozen
class Frame:
    file: str
    line: int
    function: str
    code: str

    def __str__(self) -> str:
        # Shipped code is imported from an archive in Spark's scratch folder, which means nothing to its author.
        return f"{self.file.rpartition('.zip/')[2]}:{self.line} in {self.function}" + (
            f": {self.code}" if self.code else ""
        )


def own_frames(frames: Iterable[Frame]) -> list[Frame]:
    return [frame for frame in frames if not _FRAMEWORK.search(frame.file) and not _is_stdlib(frame.file)]


def _is_stdlib(file: str) -> bool:
    return file.startswith(_STDLIB) and "site-packages" not in file


def frames_of(error: BaseException) -> list[Frame]:
    summary = traceback.extract_tb(error.__traceback__)
    return own_frames(Frame(frame.filename, frame.lineno or 0, frame.name, frame.line or "") for frame in summary)


def headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def one_line(error: BaseException) -> str:
    """Describe an exception, and the last of the author's lines that it passed through."""
    frames = frames_of(error)
    return headline(error) + (f" ({frames[-1]})" if frames else "")
