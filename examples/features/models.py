"""Get the spec as a pydantic model. One that does not fit fails the handler until it is corrected."""

from typing import Literal

from pydantic import BaseModel, Field

import hookop


class DatabaseSpec(BaseModel):
    size: int = Field(gt=0)
    engine: Literal["postgres", "mysql"] = "postgres"


@hookop.on.create("databases.example.com")
@hookop.on.update("databases.example.com")
def provision(spec: DatabaseSpec):
    return {"engine": spec.engine, "bytes": spec.size * 2**30}
