"""For a plugin that is built on another's machinery, whose advice names properties that it lacks."""

import contextlib
from collections.abc import Iterator

from pipeline_api import PluginError


@contextlib.contextmanager
def reworded(theirs: str, ours: str) -> Iterator[None]:
    """Replace a phrase in the remedy of an error that passes through."""
    try:
        yield
    except PluginError as error:
        if theirs not in error.remedy:
            raise
        raise PluginError(error.message, error.remedy.replace(theirs, ours)) from None
