"""What the client sends, and what it loads."""

import subprocess
import sys


def test_the_client_library_is_left_for_handlers_to_import():
    script = "import sys, hookop.kube.client; sys.exit('kubernetes_asyncio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_applied_text_arrives_whole_though_the_server_reads_it_as_yaml(cluster):
    data = {"text": "a\x85b \u2028 c\x7f\x92\ufeff\uffff😀"}
    (stored,) = cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": data})
    assert stored["data"] == data
