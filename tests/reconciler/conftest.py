import pytest


@pytest.fixture(params=[True, False], ids=["webhook", "no-webhook"])
def webhook(request):
    return request.param


@pytest.fixture
def edit(cluster):
    """Change the spec of the widget, creating it the first time, and wait until that is handled."""

    def apply(**spec):
        (cluster.patch if cluster.get("widgets", "w") else cluster.create)("widgets", "w", spec=spec)
        return cluster.wait_converged("widgets", "w")

    return apply
