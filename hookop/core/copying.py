"""One `replace` for dataclasses and msgspec's structs.

A type checker takes a struct for a dataclass, so it passes `dataclasses.replace` on one, which then fails when it runs.
msgspec's own `replace` is checked, and a call cheaper, so code that copies only structs may use that.
"""

import dataclasses
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from dataclasses import replace as replace  # whose keywords mypy checks against the fields
else:

    def replace(value, /, **changes):
        """A copy of `value` with these fields changed."""
        copy = msgspec.structs.replace if isinstance(value, msgspec.Struct) else dataclasses.replace
        return copy(value, **changes)
