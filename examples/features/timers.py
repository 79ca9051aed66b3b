"""Check each object at intervals. A result that has not changed costs no write."""

import shutil

import hookop


@hookop.on.timer("databases.example.com", interval=30)
def capacity(spec):
    free_gib = shutil.disk_usage("/").free / 2**30
    return {"canDouble": free_gib >= spec["size"]}
