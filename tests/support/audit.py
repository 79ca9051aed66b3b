"""Counting requests with the API server's own audit log."""

import json

_POLICY = """
apiVersion: audit.k8s.io/v1
kind: Policy
# What is left is logged before it is carried out, so no write can be seen and not yet counted.
omitStages: [ResponseStarted, ResponseComplete]
rules:
  - {level: None, users: ["system:apiserver"]}
  - {level: Metadata, verbs: [create, update, patch, delete]}
"""


def flags(log):
    """For the API server."""
    policy = log.with_name("policy.yaml")
    policy.write_text(_POLICY)
    return [f"--audit-policy-file={policy}", f"--audit-log-path={log}", "--audit-log-maxsize=10000"]


class Audit:
    def __init__(self, path, namespace):
        self._path, self._namespace, self._start = path, namespace, path.stat().st_size

    def writes(self, resource, name=None):
        """The operator's writes to such objects in the test's namespace, as "patch" or "patch status"."""
        with self._path.open() as log:
            log.seek(self._start)
            events = [json.loads(line) for line in log if self._namespace in line and line.endswith("\n")]
        return [
            f"{event['verb']} {target.get('subresource', '')}".strip()
            for event in events
            if (target := event.get("objectRef", {})).get("resource") == resource
            and name in (None, target.get("name"))
            # Tests write with no field manager; the operator always names one, except to delete.
            and ("fieldManager=hookop-" in event["requestURI"] or event["verb"] == "delete")
        ]
