"""An operator's whole life. `make test-image-python` runs this with the image's Python too."""

from hookop.local.processes import free_port
from hookop.testing import Cluster
from tests.support.crds import crd
from tests.support.kubeconfigs import SECRET, plugin, script, write

HANDLERS = """
import hookop

@hookop.on.create("crates", id="sized")
@hookop.on.update("crates", id="sized")
def sized(spec):
    return spec["size"]

@hookop.on.delete("crates")
async def emptied(logger):
    logger.info("Emptied")
"""


def test_an_operator_runs_on_a_cluster_whose_ca_has_no_key_identifiers(site, spawn, tmp_path):
    write(tmp_path / "login.sh", script({"token": site.tokens["bob"]}, first="echo Touch your key >&2"))
    config, address = write(tmp_path / "config", site.config(plugin())), f"127.0.0.1:{free_port()}"
    with Cluster(site.kubeconfig) as cluster:
        cluster.apply(crd("Crate"))
        flags = ["--kubeconfig", config, "--listen", address, "--webhook-url", f"https://{address}", "--verbose"]
        operator = spawn("run", write(tmp_path / "handlers.py", HANDLERS), "-A", *flags).wait_ready()
        cluster.create("crates", "c", spec={"size": 1})
        assert cluster.patch("crates", "c", spec={"size": 2})["metadata"]["annotations"]["hookop.dev/seq"] == "2"
        assert cluster.wait_converged("crates", "c")["status"] == {"sized": 2}
        cluster.delete("crates", "c")
        cluster.wait_gone("crates", "c")
    assert operator.stop() == 0
    assert "Emptied" in operator.log and SECRET not in operator.log
    # The prompt is seen, and once: the loop, the server and the Lease share a login.
    assert operator.log.count("Touch your key") == 1
