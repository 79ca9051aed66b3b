"""`kopf.on`."""

from hookop import on as _on
from hookop.compat.notices import accepting as _accepting
from hookop.on import *  # noqa: F403

_KEPT = "webhook configurations stay when the operator stops, until `hookop release`"

validate = _accepting(_on.validate, persistent=_KEPT)
mutate = _accepting(_on.mutate, persistent=_KEPT)
