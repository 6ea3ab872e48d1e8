"""Throwaway PostgreSQL and MariaDB servers on loopback, from the programs that Debian's packages install."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

USER, PASSWORD = "loader", "s3cr@t:/pw"


class NotInstalled(Exception):
    pass


def program(name):
    folders = [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"], "/usr/sbin"]
    if not (found := shutil.which(name, path=os.pathsep.join(folders))):
        raise NotInstalled(f"{name} is not installed")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def _scratch():
    """A folder, and how to run a program in it. PostgreSQL refuses to run as root."""
    with tempfile.TemporaryDirectory(prefix="headrace-server-") as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        yield Path(folder), options


@contextlib.contextmanager
def _serving(command, options, url, stop_signal):
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with subprocess.Popen(command, **options) as server:
        try:
            deadline = time.monotonic() + 60
            while True:
                try:
                    engine.connect().close()
                    break
                except sa.exc.OperationalError:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise
                    time.sleep(0.05)
            yield url
        finally:
            server.send_signal(stop_signal)


@contextlib.contextmanager
def postgres(*settings):
    """Yield the URL of a new server."""
    initdb, port = program("initdb"), free_port()
    with _scratch() as (folder, options):
        (folder / "password").write_text(PASSWORD)
        setup = ["-D", "data", "-U", USER, "--pwfile=password", "-A", "md5", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, *setup], check=True, **options)
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        url = sa.URL.create("postgresql+psycopg", USER, PASSWORD, "127.0.0.1", port, "postgres")
        with _serving([*command, *(f"--{setting}" for setting in settings)], options, url, signal.SIGQUIT):
            yield url


@contextlib.contextmanager
def mariadb(*settings):
    install, port = program("mariadb-install-db"), free_port()
    with _scratch() as (folder, options):
        shared = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M", "--debug-no-sync"]
        subprocess.run([install, *shared, "--skip-test-db"], check=True, **options)
        account = f"{USER}@'127.0.0.1'"
        (folder / "setup.sql").write_text(
            f"CREATE USER {account} IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n"
        )
        address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", "--skip-name-resolve"]
        command = [program("mariadbd"), *shared, *address, f"--init-file={folder}/setup.sql"]
        # Without this, the driver loads the system's certificates for each connection.
        url = sa.URL.create("mysql+pymysql", USER, PASSWORD, "127.0.0.1", port, query={"ssl_disabled": "true"})
        with _serving([*command, *(f"--{setting}" for setting in settings)], options, url, signal.SIGKILL):
            yield url
