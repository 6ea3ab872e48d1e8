"""Getting plugins' code to the executors."""

import atexit
import functools
import shutil
import sys
import tempfile
import uuid
import weakref
import zipfile
from pathlib import Path

from pyspark import SparkContext, cloudpickle

from pipeline_exec.planning.registry import Registry

_INSTALLED_WITH_US = ("pipeline_exec", "sample_plugins")

_shipped: weakref.WeakKeyDictionary[SparkContext, dict[str, dict[str, bytes]]] = weakref.WeakKeyDictionary()


def ship(context: SparkContext, registry: Registry) -> None:
    for name in registry.given_modules:
        # A class from a script or a test module cannot be imported over there, so it travels inside each closure.
        module = sys.modules.get(name)
        if (
            module
            and not name.startswith(_INSTALLED_WITH_US)
            and "site-packages" not in getattr(module, "__file__", "")
        ):
            cloudpickle.register_pickle_by_value(module)

    shipped = _shipped.setdefault(context, {})
    if all(shipped.get(name) == files for name, files in registry.files.items()):
        return
    archive = _scratch_folder() / f"plugins-{uuid.uuid4().hex}.zip"
    with zipfile.ZipFile(archive, "w") as writer:
        for files in registry.files.values():
            for path, content in files.items():
                writer.writestr(path, content)
    # Unpacked on each executor, unlike with `addPyFile`, so that code can open the files beside its `__file__`.
    context.addArchive(str(archive))
    context._python_includes.append(archive.name)  # type: ignore[union-attr]
    if any(shipped.get(name, files) != files for name, files in registry.files.items()):
        # Spark pools its Python workers by environment, and the old ones have imported the old code.
        context.environment["HEADRACE_CODE"] = archive.name
    shipped |= registry.files


@functools.cache
def _scratch_folder() -> Path:
    """Executors fetch an archive from where it was added, for as long as Spark lives."""
    folder = tempfile.mkdtemp(prefix="headrace-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
