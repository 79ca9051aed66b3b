"""Change settings, share a resource between handlers, report on it at /healthz, and close it."""

import sqlite3

import hookop


@hookop.on.startup()
async def open_ledger(settings: hookop.OperatorSettings, memo):
    settings.execution.default_backoff = 10
    memo.ledger = sqlite3.connect(":memory:")
    memo.ledger.execute("CREATE TABLE seen (uid PRIMARY KEY)")


@hookop.on.resume("databases.example.com")
@hookop.on.create("databases.example.com")
async def note(uid, memo):
    memo.ledger.execute("INSERT OR IGNORE INTO seen VALUES (?)", [uid])


@hookop.on.probe()
async def databases(memo):
    return memo.ledger.execute("SELECT count(*) FROM seen").fetchone()[0]


@hookop.on.cleanup()
async def close_ledger(memo, logger):
    memo.ledger.close()
    logger.info("Closed the ledger")
