import secrets

import pytest


@pytest.fixture
def group(cluster):
    """An API group of the test's own, whose CRDs go with it."""
    name = f"g{secrets.token_hex(4)}.example"
    yield name
    for each in cluster.list("customresourcedefinitions"):
        if each["spec"]["group"] == name:
            cluster.delete("customresourcedefinitions", each["metadata"]["name"])
