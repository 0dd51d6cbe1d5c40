"""A real PostgreSQL server on loopback, from Debian's package. Tests that use it are marked `slow`."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from .process import find_free_port

PASSWORD = "hunter2-secret"
# PostgreSQL refuses to run as root.
_OWNER = "postgres" if os.geteuid() == 0 else None


class PostgresServer:
    def __init__(self, folder):
        self.port = find_free_port()
        self._folder, self._names = folder, count()
        self.is_running = False
        (folder / "password").write_text(PASSWORD)
        if _OWNER:
            shutil.chown(folder, _OWNER)
        self._run("initdb", "-U", "gateway", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)
        self.is_running = True

    def stop(self, mode="fast"):
        """The mode `immediate` is a crash."""
        self._run("pg_ctl", "stop", "-w", "-m", mode)
        self.is_running = False

    def format_url(self, database):
        return f"postgresql://gateway:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self, options=""):
        """Returns the URL of a new, empty database."""
        name = f"ledger{next(self._names)}"
        with psycopg.connect(self.format_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.format_url(name)

    def _run(self, program, *arguments):
        found = shutil.which(program) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"), default="")
        assert found, "PostgreSQL is not installed: apt-get install postgresql"
        command = [found, "-D", self._folder / "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=_OWNER, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def run_postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = PostgresServer(Path(folder))
        server.start()
        try:
            yield server
        finally:
            if server.is_running:
                server.stop("immediate")
