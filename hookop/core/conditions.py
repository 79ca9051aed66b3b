"""Conditions that are merged by type. A merge patch could only replace their list whole."""

from typing import Any

from hookop.core.documents import Object, lookup, merged

PATH = ("status", "conditions")
SET = "$conditions"
"""In a patch's status: the conditions to put in place of those of their types. It is never stored."""
TIME = "lastTransitionTime"


def conditions_of(body: Object) -> list[Any]:
    return listed if isinstance(listed := lookup(body, PATH), list) else []


def type_of(condition: Any) -> Any:
    return condition.get("type") if isinstance(condition, dict) else None


def find(body: Object, kind: str) -> Object | None:
    return next((each for each in conditions_of(body) if type_of(each) == kind), None)


def set_by(patch: Object) -> list[Object]:
    return lookup(patch, ("status", SET)) or []


def differences(present: Object | None, wanted: Object) -> set[str]:
    """The fields in which a condition does not say what is wanted. Built-in kinds leave empty ones out."""
    return {key for key, value in wanted.items() if key != TIME and (present or {}).get(key, "") != value}


def resolved(body: Object, patch: Object) -> Object:
    """The plain merge patch that does to this state of the object what `patch` asks for."""
    if not (wanted := set_by(patch)):
        return patch
    status = {key: value for key, value in patch["status"].items() if key != SET}
    listed = before = conditions_of(merged(body, {"status": status}))
    for condition in wanted:
        listed = _with(listed, condition)
    if listed != before:
        status["conditions"] = listed
    return patch | {"status": status} if status else {key: part for key, part in patch.items() if key != "status"}


def patched(body: Object, patch: Object) -> Object:
    """`merged`, for a patch that may set conditions."""
    result: Object = merged(body, resolved(body, patch))
    return result


def timeless(patch: Object) -> Object:
    """What is the same in two patches that set the same conditions at different times."""
    wanted = [each | {TIME: None} for each in set_by(patch)]
    return patch | {"status": patch["status"] | {SET: wanted}} if wanted else patch


def _with(listed: list[Any], wanted: Object) -> list[Any]:
    present = next((each for each in listed if type_of(each) == wanted["type"]), None)
    if not differences(present, wanted):
        return listed
    new = {key: value for key, value in wanted.items() if value or key != "reason"}  # schemas refuse an empty one
    if present is None:
        return [*listed, new]
    if present.get("status") == wanted["status"] and present.get(TIME):
        new[TIME] = present[TIME]
    return [new if each is present else each for each in listed]
