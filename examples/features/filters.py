"""Choose the objects and the changes that a handler is for."""

import hookop


def is_large(spec):
    return spec.get("size", 0) >= 100


def is_paused(annotations):
    return "example.com/paused" in annotations


@hookop.on.create(
    "databases.example.com", labels={"tier": "prod"}, when=hookop.all_([is_large, hookop.not_(is_paused)])
)
def dedicate():
    return {"node": "dedicated"}


@hookop.on.field("databases.example.com", id="backups", field="spec.backups", new=True)
def enable_backups():
    return {"enabled": True}  # lands in status["backups/spec.backups"]
