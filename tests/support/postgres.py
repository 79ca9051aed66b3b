"""A real PostgreSQL from conda-forge, on loopback, that takes only passwords."""

import contextlib
import os
import pwd
import secrets
import subprocess

import psycopg

from hookop.local.binaries import installed
from hookop.local.processes import Processes, free_port
from hookop.testing import wait_until

VERSION = 18
SETTINGS = (
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "dynamic_shared_memory_type=mmap",  # in its folder, so that a kill leaves nothing in /dev/shm
    "fsync=off",
    "log_statement=all",
    "scram_iterations=1",  # the tests log in hundreds of times
)


class Postgres:
    """A context manager. Its processes and its folder go even if the test's process is killed."""

    host, user = "127.0.0.1", "superuser"

    def __enter__(self):
        self.binaries = programs = _binaries()
        self.port, self.password = free_port(), secrets.token_urlsafe()
        with contextlib.ExitStack() as stack:
            self._processes = stack.enter_context(contextlib.closing(Processes()))
            folder = self._processes.folder
            (folder / "password").write_text(self.password)
            as_user = _unprivileged(folder, folder / "password")
            data = f"--pgdata={folder / 'data'}"
            options = [f"--username={self.user}", f"--pwfile={folder / 'password'}", "--auth=scram-sha-256"]
            initdb = [*as_user, programs / "initdb", data, *options, "--no-sync", "--no-locale", "--encoding=UTF8"]
            subprocess.run(initdb, cwd=folder, stdout=subprocess.DEVNULL, check=True)
            settings = [f"--{each}" for each in (*SETTINGS, f"port={self.port}")]
            self._processes.start("postgres", [*as_user, programs / "postgres", "-D", folder / "data", *settings])
            # Unlike a kill, this waits for the server's own children, and frees its shared memory.
            stack.callback(subprocess.run, [*as_user, programs / "pg_ctl", data, "stop", "-m", "immediate"], cwd=folder)
            wait_until(self._answers, "PostgreSQL to start")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def environment(self):
        """The superuser's login, as libpq's variables."""
        return {"PGHOST": self.host, "PGPORT": str(self.port), "PGUSER": self.user, "PGPASSWORD": self.password}

    @property
    def log(self):
        """It has every statement."""
        return (self._processes.folder / "postgres.log").read_text()

    def connect(self, **login):
        """As the superuser, unless `login` has another `user` and `password`."""
        defaults = {"host": self.host, "port": self.port, "user": self.user, "password": self.password}
        return psycopg.connect(**{"dbname": "postgres", **defaults, **login}, autocommit=True)

    def run(self, statement, *values, **login):
        """The first column of the rows, if there are any."""
        with self.connect(**login) as connection:
            cursor = connection.execute(statement, values or None)
            return [row[0] for row in cursor] if cursor.description else None

    def change_password(self, password):
        """The superuser's."""
        with self.connect() as connection:
            connection.pgconn.change_password(self.user.encode(), password.encode())
        self.password = password

    def _answers(self):
        assert not (exited := self._processes.exited()), exited
        with contextlib.suppress(psycopg.OperationalError):
            return self.run("SELECT true")


def _binaries():
    # Root's own cache is closed to the user that runs the server, and the programs cannot be moved once installed.
    cache = "/var/cache/hookop/" if os.geteuid() == 0 else ""
    return installed(f"{cache}postgresql-{VERSION}", f"postgresql {VERSION}.*")


def _unprivileged(*its_own):
    """The start of a command that does not run as root, which PostgreSQL refuses. That user is given the paths."""
    if os.geteuid() != 0:
        return []
    nobody = pwd.getpwnam("nobody")
    for path in its_own:
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
