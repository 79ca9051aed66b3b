"""A model of the API server for one object: patches, field managers, the generation, and the real stamp.

Each function gives a new state of the object and leaves the old one as it is.
"""

import orjson

from hookop.core.annotations import Identity
from hookop.core.documents import annotations_of, lookup, merged
from hookop.core.stamp import stamp

IDENTITY = Identity()
KEYS = IDENTITY.keys({})
_OWNED = ("fieldsV1", "f:metadata", "f:annotations")


class FailedTestError(Exception):
    pass


def json_patched(body, operations):
    body = orjson.loads(orjson.dumps(body))
    for operation in operations:
        *above, last = (key.replace("~1", "/").replace("~0", "~") for key in operation["path"].split("/")[1:])
        parent = lookup(body, tuple(above))
        if parent is None or (operation["op"] == "test" and parent.get(last) != operation["value"]):
            raise FailedTestError(operation)
        if operation["op"] == "add":
            parent.append(operation["value"]) if last == "-" else parent.update({last: operation["value"]})
        elif operation["op"] == "remove":
            del parent[last]
    return body


def admitted(old, new, manager, stamped_fields=None):
    """What is stored when `manager` writes `new`. With no `stamped_fields`, the webhook is down or skipped."""
    new = merged(new, {"metadata": {"managedFields": _managed_fields(old, new, manager) or None}})
    if stamped_fields is not None:
        new = json_patched(new, stamp(IDENTITY, stamped_fields, old, new).operations(new))
    if new["kind"] == "Deployment":
        rises = old is None or (old["spec"], annotations_of(old)) != (new["spec"], annotations_of(new))
        new = merged(new, {"metadata": {"generation": (lookup(old, ("metadata", "generation")) or 0) + rises}})
    return new


def replaced_by(body, export):
    """What `kubectl replace` sends, and what of it counts where status is a subresource."""
    kept = {key: body["metadata"].get(key) for key in ("resourceVersion", "deletionTimestamp", "finalizers", "secret")}
    sent = merged({key: value for key, value in export.items() if key != "status"}, {"metadata": kept})
    return sent | ({"status": body["status"]} if "status" in body else {})


def is_terminating(body):
    return "deletionTimestamp" in body["metadata"]


def paused(value):
    """As an edit."""
    return {"metadata": {"annotations": {KEYS.paused: "for now" if value else None}}}


def is_paused(body):
    return KEYS.paused in annotations_of(body)


def is_gone(body):
    return is_terminating(body) and not body["metadata"].get("finalizers")


def _managed_fields(old, new, manager):
    """An annotation goes to whoever changes its value."""
    before, after = annotations_of(old) if old else {}, annotations_of(new)
    entries = lookup(old, ("metadata", "managedFields")) or ()
    owners = {key[2:]: entry["manager"] for entry in entries for key in lookup(entry, _OWNED)}
    owners |= {key: manager for key, value in after.items() if before.get(key) != value}
    owned = {}
    for key in sorted(owners.keys() & after.keys()):
        owned.setdefault(owners[key], {})[f"f:{key}"] = {}
    return [{"manager": name, "fieldsV1": {"f:metadata": {"f:annotations": keys}}} for name, keys in owned.items()]
