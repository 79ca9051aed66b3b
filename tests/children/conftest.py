import pytest


@pytest.fixture
def cluster(cluster, example_crd):
    """The garbage collector takes up to 30 s to notice a CRD, so the example's goes in with the first test."""
    return cluster
