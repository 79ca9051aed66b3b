"""The local control plane takes what a usual cluster does."""


def test_it_takes_a_privileged_container(cluster):
    container = {"name": "sysctl", "image": "none", "securityContext": {"privileged": True}}
    assert cluster.create("pods", "p", spec={"containers": [container]})["spec"]["containers"][0]["securityContext"]
