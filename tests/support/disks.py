"""A kind in three versions, each of which can say something that another cannot."""

from typing import Literal

from pydantic import BaseModel, Field, field_validator

import hookop


class Alpha(BaseModel):
    size: str
    """Such as "2Gi" or "2048Mi"."""
    owner: str | None = None

    @field_validator("size")
    @classmethod
    def has_a_unit(cls, size):
        if size[-2:] not in ("Gi", "Mi"):
            raise ValueError("give Gi or Mi")
        return size


class Storage(BaseModel):
    mebibytes: int = Field(gt=0)
    tier: Literal["slow", "fast"] = "slow"


class Stable(BaseModel):
    storage: Storage
    owner: str | None = None
    replicas: int = 1


class Next(BaseModel):
    mebibytes: int
    zones: list[str] = []


def up(spec: Alpha) -> Stable:
    mebibytes = int(spec.size[:-2]) * (1024 if spec.size.endswith("Gi") else 1)
    return Stable(storage=Storage(mebibytes=mebibytes), owner=spec.owner)


def down(spec: Stable) -> Alpha:
    return Alpha(size=f"{spec.storage.mebibytes}Mi", owner=spec.owner)


def disks(group, *versions, registry=None, up=up, **options):
    models = {"v1alpha1": Alpha, "v1": Stable, "v2": Next}
    kind = hookop.kind(group, "Disk", {each: models[each] for each in versions}, registry=registry, **options)
    steps = {
        ("v1alpha1", "v1"): up,
        ("v1", "v1alpha1"): down,
        ("v1", "v2"): lambda spec: Next(mebibytes=spec.storage.mebibytes),
        ("v2", "v1"): lambda spec: {"storage": {"mebibytes": spec.mebibytes}},
    }
    for pair, step in steps.items():
        if {*pair} <= {*versions}:
            hookop.on.convert(kind, *pair, registry=registry)(step)
    return kind
