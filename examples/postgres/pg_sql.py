"""The statements, and how they are sent. Several in one string are one transaction."""

import dataclasses
from typing import Any

import psycopg
from psycopg.rows import namedtuple_row
from psycopg.sql import SQL, Identifier, Literal

MAINTENANCE = "postgres"  # the database that every server has
# Only a role with this comment is the operator's, and only a database that such a role owns.
MARK = "Made by the operator of postgres.example.com"

FIND = """
    SELECT r.oid AS role, d.oid, (r.oid IS NULL AND any_r.oid IS NOT NULL)
                              OR (d.oid IS NULL AND any_d.oid IS NOT NULL) AS foreign
    FROM (SELECT %(name)s::name AS name) AS wanted
    LEFT JOIN pg_roles any_r ON any_r.rolname = wanted.name
    LEFT JOIN pg_database any_d ON any_d.datname = wanted.name
    LEFT JOIN pg_roles r ON r.oid = any_r.oid AND shobj_description(r.oid, 'pg_authid') = %(mark)s
    LEFT JOIN pg_database d ON d.oid = any_d.oid AND d.datdba = r.oid
"""
CREATE_ROLE = "CREATE ROLE {name}; COMMENT ON ROLE {name} IS {mark}"
CREATE_DATABASE = "CREATE DATABASE {name} OWNER {name} TEMPLATE template0"
LET_IN = "REVOKE ALL ON DATABASE {name} FROM PUBLIC; ALTER ROLE {name} LOGIN PASSWORD {verifier}"
LOCK_OUT = """
    BEGIN; ALTER ROLE {name} NOLOGIN; COMMIT;
    SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = {text}
"""
DROP_DATABASE = "DROP DATABASE IF EXISTS {name} WITH (FORCE)"
DROP_ROLE = "DROP ROLE IF EXISTS {name}"
# Grants take turns by an advisory lock, as PostgreSQL fails one of two changes to the same privileges.
GRANT_NEW_TABLES = """
    SELECT pg_advisory_xact_lock(0);
    ALTER DEFAULT PRIVILEGES FOR ROLE {inside} IN SCHEMA public GRANT SELECT ON TABLES TO {name}
"""
# A table that is made but not yet committed is neither new nor there. Its maker holds a lock on the schema.
AWAIT_MIGRATION = """
    DO $$ BEGIN
        WHILE EXISTS (
            SELECT FROM pg_locks JOIN pg_database d ON d.oid = database AND datname = current_database()
            WHERE classid = 'pg_namespace'::regclass AND objid = 'public'::regnamespace
        ) LOOP PERFORM pg_sleep(0.1); END LOOP;
    END $$
"""
GRANT = """
    SELECT pg_advisory_xact_lock(0);
    GRANT SELECT ON ALL TABLES IN SCHEMA public TO {name};
    GRANT CONNECT ON DATABASE {inside} TO {name};
    GRANT {name} TO {role}
"""
REVOKE = "SELECT pg_advisory_xact_lock(0); DROP OWNED BY {name}; DROP ROLE {name}"


@dataclasses.dataclass
class Named:
    """A name on the server, for a role and perhaps a database. `admin` is a superuser's login, as libpq's variables."""

    admin: dict[str, str] = dataclasses.field(repr=False)
    name: str

    def find(self) -> Any:
        """The oids of the operator's `role` and database (`oid`) of this name, and whether a `foreign` one has it."""
        with self._connect(MAINTENANCE) as connection:
            return connection.execute(FIND, {"name": self.name, "mark": MARK}).fetchone()

    def run(self, *statements: str, inside: str = MAINTENANCE, role: str = "", verifier: str = "") -> None:
        """Send statements to the database `inside`, with all that goes into them quoted."""
        names = {"name": Identifier(self.name), "inside": Identifier(inside), "role": Identifier(role)}
        strings = {"text": Literal(self.name), "mark": Literal(MARK), "verifier": Literal(verifier)}
        with self._connect(inside) as connection:
            for statement in statements:
                connection.execute(SQL(statement).format(**names, **strings))

    def verifier(self, password: str) -> str:
        """What stands for a password in a statement, which the server may log."""
        with self._connect(MAINTENANCE) as connection:
            return connection.pgconn.encrypt_password(password.encode(), self.name.encode(), b"scram-sha-256").decode()

    def _connect(self, database: str) -> psycopg.Connection[Any]:
        return psycopg.connect(
            host=self.admin["PGHOST"],
            port=self.admin["PGPORT"],
            user=self.admin["PGUSER"],
            password=self.admin["PGPASSWORD"],
            dbname=database,
            connect_timeout=10,
            # A database's owner can set its search path, and so choose the functions that a superuser calls.
            options="-c search_path=pg_catalog -c statement_timeout=60s",
            autocommit=True,
            row_factory=namedtuple_row,
        )
