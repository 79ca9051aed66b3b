import pytest


@pytest.fixture(params=[True, False], ids=["webhook", "no-webhook"])
def webhook(request):
    return request.param
