"""Making the real API server answer 429."""

import contextlib

from hookop.testing import wait_until


@contextlib.contextmanager
def no_seats(cluster, account):
    """The account's patches have a priority level with no seats, which still lets one through at a time."""
    seats = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    subject = {"kind": "ServiceAccount", "serviceAccount": {"name": account, "namespace": cluster.namespace}}
    writes = {"verbs": ["patch"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}
    schema = {
        "priorityLevelConfiguration": {"name": cluster.namespace},
        "matchingPrecedence": 2,
        "rules": [{"subjects": [subject], "resourceRules": [writes]}],
    }
    cluster.create("prioritylevelconfigurations", cluster.namespace, spec={"type": "Limited", "limited": seats})
    cluster.create("flowschemas", cluster.namespace, spec=schema)
    wait_until(lambda: cluster.get("flowschemas", cluster.namespace).get("status"))
    yield
    cluster.delete("flowschemas", cluster.namespace)
    cluster.delete("prioritylevelconfigurations", cluster.namespace)
