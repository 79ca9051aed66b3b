"""Models on their way into a handler and out of it."""

from pydantic import BaseModel, SecretStr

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
