"""Telling that a conditional write came too late."""

from hookop.kube.failures import ApiError


def is_outdated(error: ApiError) -> bool:
    """The object has gone or changed. A JSON patch's failed test is a 422 that names no cause."""
    return error.code in (404, 409) or (error.code == 422 and not error.details.get("causes"))
