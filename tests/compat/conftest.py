import pytest

from hookop.testing import Cluster, wait_until
from tests.support import crds

KINDS = ("Sprocket", "Gauge", "Pump", "Ticket", "Cog", "Bolt")


@pytest.fixture(scope="session")
def kinds(control_plane):
    """Kinds that only these tests use, so that kopf's cluster-wide webhooks and `-A` disturb no others."""
    with Cluster(control_plane.kubeconfig) as admin:
        admin.apply(*map(crds.crd, KINDS))

        def served():
            listed = admin.request("GET", "/apis/test.example/v1")["resources"]
            return {resource["kind"] for resource in listed} >= set(KINDS)

        wait_until(served, "the CRDs to be served")
