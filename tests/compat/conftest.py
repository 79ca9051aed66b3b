import pytest

from hookop.testing import Cluster
from tests.support import crds

KINDS = ("Sprocket", "Gauge", "Pump", "Ticket", "Cog", "Bolt")
SHORT_NAMES = {"Sprocket": ["sprx"]}


@pytest.fixture(scope="session")
def kinds(control_plane):
    """Kinds that only these tests use, so that kopf's cluster-wide webhooks and `-A` disturb no others."""
    with Cluster(control_plane.kubeconfig) as admin:
        admin.apply(*(crds.crd(kind, short_names=SHORT_NAMES.get(kind, ())) for kind in KINDS))
