"""A real PostgreSQL on loopback, started once for the session. Tests that need it are skipped where it is missing."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

PASSWORD = "correct-horse"


class Server:
    def __init__(self, programs, folder):
        self.programs, self.folder = programs, folder
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        self._run(
            "initdb", "-U", "tester", "--pwfile=password", "--auth=password", "--no-sync", "--no-locale", "-EUTF8"
        )
        with (folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"port={self.port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\nfsync=off\n")

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def query(self, sql, *parameters):
        """Run a statement from outside the tests' databases."""
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(sql, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def _run(self, program, *arguments):
        command = [self.programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("psycopg")
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        pytest.skip("PostgreSQL is not installed")
    # Not under tmp_path, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="ctxbudget-postgres-") as folder:
        server = Server(Path(found).resolve().parent, Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of a new, empty database."""
    name = f"test_{uuid.uuid4().hex}"
    postgres_server.query(f"CREATE DATABASE {name}")
    yield postgres_server.url(name)
    postgres_server.query(f"DROP DATABASE {name} WITH (FORCE)")
