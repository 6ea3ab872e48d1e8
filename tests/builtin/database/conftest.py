import contextlib
import itertools
import os

import pytest
import sqlalchemy as sa

from tests.builtin.database import servers
from tests.builtin.database.handle import Handle

_NAMES = (f"test{number}" for number in itertools.count())


def _served(server):
    with contextlib.ExitStack() as running:
        try:
            url = running.enter_context(server)
        except servers.NotInstalled as missing:
            (pytest.fail if os.environ.get("HEADRACE_NEEDS_SERVERS") else pytest.skip)(str(missing))
        yield url


# Both servers get defaults under which values would change, had Headrace relied on them.
@pytest.fixture(scope="session")
def postgres_server():
    hostile = ("timezone=America/Lima", "extra_float_digits=-3", "bytea_output=escape", "intervalstyle=iso_8601")
    yield from _served(servers.postgres("fsync=off", *hostile))


@pytest.fixture(scope="session")
def mariadb_server():
    hostile = ("sql-mode=", "default-time-zone=-05:00", "default-storage-engine=MyISAM")
    yield from _served(servers.mariadb("innodb-flush-log-at-trx-commit=0", "innodb-file-per-table=0", *hostile))


@pytest.fixture
def postgres(postgres_server):
    name = next(_NAMES)
    Handle(postgres_server).run(f"CREATE SCHEMA {name}")
    return Handle(postgres_server.set(query={"options": f"-csearch_path={name}"}))


@pytest.fixture
def mariadb(mariadb_server):
    name = next(_NAMES)
    Handle(mariadb_server).run(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
    return Handle(mariadb_server.set(database=name))


@pytest.fixture
def sqlite(tmp_path):
    (path := tmp_path / "database/shop.db").parent.mkdir()
    path.touch()
    return Handle(sa.URL.create("sqlite", database=str(path)))


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgres", "mariadb"])
def server(request):
    return request.getfixturevalue(request.param)
