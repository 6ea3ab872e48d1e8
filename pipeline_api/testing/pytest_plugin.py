"""The `spark` fixture and the `--real-spark` flag. Every pytest run loads this module, so it imports little."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("headrace").addoption(
        "--real-spark", action="store_true", help="run Headrace's RDD plugins on a local Spark, not in this process"
    )


@pytest.fixture(scope="session")
def spark() -> SparkSession:
    """The local Spark session that all tests, `run_plugin` and `run_pipeline` share."""
    from pipeline_api.testing.session import local_spark

    return local_spark()


def pytest_collection_finish(session: pytest.Session) -> None:
    from pipeline_api.testing import session as shared

    # Spark's workers must import the test modules that define plugins, and pytest may name those from its root.
    shared.WORKER_PATHS.append(str(session.config.rootpath))
    if session.config.getoption("--real-spark"):
        environment = pytest.MonkeyPatch()
        environment.setenv(shared.SWITCH, "1")
        session.config.add_cleanup(environment.undo)
