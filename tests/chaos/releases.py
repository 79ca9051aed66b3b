"""The releases that restarts bring, in turn. Each maps work, as the journal names it, to its handler's id."""

_ALWAYS = {"threaded": "threaded", "step1": "steps", "step2": "steps", "field": "field"}
_ALWAYS |= {work: work for work in ("login", "grant", "backup", "revoke")}

# `audit` is dropped and comes back, `index` is added and dropped, and the other three are renamed and named back.
RELEASES = [
    _ALWAYS | {"audit": "audit", "notify": "notify", "cleanup": "cleanup", "sync": "parts"},
    _ALWAYS | {"index": "index", "notify": "announce", "cleanup": "cleanup", "sync": "parts"},
    _ALWAYS | {"audit": "audit", "index": "index", "notify": "announce", "cleanup": "cleanup", "sync": "pieces"},
    _ALWAYS | {"audit": "audit", "notify": "notify", "cleanup": "teardown", "sync": "pieces"},
]

# Of `login`, in each release.
REVISIONS = ["1", "2", "2", "1"]

ON_DELETE = ("backup", "cleanup", "revoke")
GRANTS_AT_ONCE = 3
SECRETS = ("key0", "key1", "key2")


def on_change(release):
    """The work of its create and update handlers, with their ids."""
    return {work: key for work, key in RELEASES[release].items() if work not in (*ON_DELETE, "sync")}


def secret_of(spec):
    """The one that `login` picks."""
    return SECRETS[spec["a"]]


def result_of(password, release):
    """What `login` returns."""
    return f"{password} at revision {REVISIONS[release]}"
