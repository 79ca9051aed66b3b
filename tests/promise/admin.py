"""The Secret that the modelled handlers pick.

Its value is kept in the modelled object, as `metadata.secret`. That is no part of the essence, so hookop sees it only
as a related object, while a state of the model stays one document.
"""

from hookop.core.annotations import Identity
from hookop.core.knowledge import Knowledge
from hookop.handlers.related import Picker
from hookop.protocol import RelatedRule
from tests.promise.family import KINDS

PICKER = Picker(KINDS)
RULE = RelatedRule(api_version="v1", resource="secrets", namespace="n", names=["admin"])


def rotated(value):
    """As an edit. None deletes the Secret."""
    return {"metadata": {"secret": value}}


def secrets(body):
    metadata, value = {"name": "admin", "namespace": "n", "uid": "admin"}, body["metadata"].get("secret")
    return [] if value is None else [{"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"k": value}}]


def knowledge(body, children=(), others=()):
    related = [*secrets(body), *others]
    return Knowledge(digest=lambda pick: pick.digest(children if pick.owner else related, Identity()))
