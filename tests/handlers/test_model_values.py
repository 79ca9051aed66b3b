"""Models on their way into a handler and out of it."""

import dataclasses
from typing import Generic, NewType, Optional, TypeVar

import pytest
from pydantic import BaseModel, ConfigDict, SecretStr
from pydantic.alias_generators import to_camel
from typing_extensions import TypeAliasType

import hookop
from hookop.testing import call


class Login(BaseModel):
    password: SecretStr


def test_a_secret_keeps_its_value_in_a_child_and_in_the_spec_but_not_in_status():
    login = Login(password="hush")

    @hookop.on.sync("widgets", children=["secrets"])
    def children():
        return [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": login}]

    @hookop.on.change("widgets", id="result")
    def change(patch):
        patch.spec["login"] = patch.status["login"] = login
        return login

    assert call(children).children[0]["data"] == {"password": "aHVzaA=="}
    body, masked = call(change).body, {"password": "**********"}
    assert (body["spec"], body["status"]) == ({"login": {"password": "hush"}}, {"login": masked, "result": masked})


def test_a_dataclass_is_written_under_the_aliases_that_it_is_read_by():
    @dataclasses.dataclass
    class Pool:
        __pydantic_config__ = ConfigDict(alias_generator=to_camel)
        max_size: int = 1

    @hookop.on.change("widgets")
    def grow(spec: Pool, patch):
        patch["spec"] = Pool(spec.max_size + 1)

    assert call(grow, spec={"maxSize": 4}).body["spec"] == {"maxSize": 5}


T = TypeVar("T")


@dataclasses.dataclass
class Sized(Generic[T]):
    size: T


@pytest.mark.parametrize(
    "annotation",
    [Optional["Sized"], "'Sized'", TypeAliasType("Alias", Sized | None), NewType("New", Sized), Sized[int] | None],
    ids=str,
)
def test_a_model_is_found_however_the_annotation_names_it(annotation):
    @hookop.on.change("widgets")
    def before(old: annotation):
        return old.size

    assert call(before, spec={"size": 2}, old={"size": 1}).result == 1


def test_old_and_new_are_the_spec_though_the_kinds_model_has_a_field_of_that_name():
    class Template(BaseModel):
        replicas: int = 1
        spec: dict[str, str] = {}

    @hookop.on.change(hookop.kind("example.com", "Template", {"v1": Template}))
    def scale(old: Template | None, new: Template):
        return [old.replicas, new.replicas]

    assert call(scale, spec={"replicas": 3}, old={"replicas": 2}).result == [2, 3]


def test_a_test_can_give_none_for_a_field_that_has_another_default():
    class Quota(BaseModel):
        limit: int | None = 5

    @hookop.on.change(hookop.kind("example.com", "Quota", {"v1": Quota}))
    def is_unlimited(spec):
        return spec.limit is None

    assert call(is_unlimited, spec=Quota(limit=None)).result is True
