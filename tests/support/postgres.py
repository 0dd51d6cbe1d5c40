"""A real PostgreSQL server on loopback, and pgbouncer, from Debian. Tests that use them are marked `slow`."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from .process import find_free_port, wait_until

PASSWORD = "hunter2-secret"
# PostgreSQL refuses to run as root.
_OWNER = "postgres" if os.geteuid() == 0 else None


class PostgresServer:
    def __init__(self, folder, primary=None):
        """With `primary`, it is a standby that has that server's data as of now, and gets no more."""
        self.port = find_free_port()
        self._folder, self._names = folder, count()
        self.is_running = False
        (folder / "password").write_text(PASSWORD)
        if _OWNER:
            shutil.chown(folder, _OWNER)
        if primary:
            self._run("pg_basebackup", "-d", primary.format_url("postgres"), "-c", "fast", "-N")
            (folder / "data" / "standby.signal").touch()
            return
        self._run("initdb", "-U", "gateway", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)
        self.is_running = True

    def stop(self, mode="fast"):
        """The mode `immediate` is a crash."""
        self._run("pg_ctl", "stop", "-w", "-m", mode)
        self.is_running = False

    def promote(self):
        self._run("pg_ctl", "promote", "-w")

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
def run_postgres(primary=None):
    with tempfile.TemporaryDirectory() as folder:
        server = PostgresServer(Path(folder), primary)
        server.start()
        try:
            yield server
        finally:
            if server.is_running:
                server.stop("immediate")


@contextmanager
def run_pgbouncer(server, url):
    """Yields the URL by way of a pooler in transaction mode, which lends everyone the same connection."""
    program, port = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), find_free_port()
    assert program, "pgbouncer is not installed: apt-get install pgbouncer"

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users").write_text(f'"gateway" "{PASSWORD}"')
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 1\nserver_login_retry = 1\n"
        )
        if _OWNER:
            shutil.chown(folder, _OWNER)
        with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, user=_OWNER) as process:
            try:
                wait_until(is_listening)
                yield url.replace(f":{server.port}/", f":{port}/")
            finally:
                process.kill()
