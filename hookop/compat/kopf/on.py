"""`kopf.on`."""

from hookop import on as _on
from hookop.compat.persistent import noting_persistence as _noting_persistence
from hookop.on import *  # noqa: F403

validate = _noting_persistence(_on.validate)
mutate = _noting_persistence(_on.mutate)
