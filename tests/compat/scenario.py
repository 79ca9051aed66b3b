"""One story, played to the operators under either framework."""

import contextlib
import json
import secrets
import subprocess
from types import SimpleNamespace

import httpx

from hookop.testing import ApiError, Cluster, wait_until
from hookop.tls.certificates import self_signed
from tests.support.frameworks import Stage, free_port

FILES = ("setting_up.py", "changing.py", "reacting.py", "-m", "admitting")


def play(framework, control_plane, folder):
    """Returns all that could be seen of it, with placeholders for what is random."""
    bundle, liveness = self_signed(["127.0.0.1"]), f"http://127.0.0.1:{free_port()}/alive"
    pems = {"CERTIFICATE": bundle.serving.certificate, "PRIVATE_KEY": bundle.serving.key, "AUTHORITY": bundle.trusted}
    for key, content in pems.items():
        (folder / key).write_bytes(content)
    stem = f"story-{secrets.token_hex(4)}"
    with Cluster(control_plane.kubeconfig, f"{stem}-1") as cluster:
        cluster.create("namespaces", cluster.namespace)
        stage = Stage(cluster, folder, WEBHOOK_PORT=free_port(), **{key: folder / key for key in pems})
        flags = ("--standalone", "--verbose", "--log-format=json", f"--namespace={stem}-*", f"--liveness={liveness}")
        story = _Story(stage, control_plane.binaries / "kubectl")
        try:
            cluster.create("pumps", "early", spec={"site": "north"})
            with stage.run(framework, *FILES, *flags) as operator:
                stage.wait_for("seen", "early")
                for chapter in (story.changes, story.gauges, story.reactions, story.admission):
                    chapter()
                story.seen["probe"] = httpx.get(liveness, trust_env=False).json()
                story.seen["exit"] = operator.stop()
            story.leave_only("plain")
            story.edit("plain", spec={"size": 9}, wait=False)
            with stage.run(framework, *FILES, *flags):
                story.wait_handled("sprockets", "plain")
                cluster.delete("sprockets", "plain")
                cluster.wait_gone("sprockets", "plain")
        finally:
            _unregister(cluster)
        text = json.dumps({"calls": stage.calls(), **story.seen}).replace(cluster.namespace, "NAMESPACE")
        return SimpleNamespace(**json.loads(text.replace(story.uid, "UID")), log=operator.log)


class _Story:
    def __init__(self, stage, kubectl):
        self.stage, self.cluster, self._kubectl = stage, stage.cluster, kubectl
        self.seen, self.uid = {"objects": {}}, None

    def changes(self):
        plain = self.create("sprockets", "plain", annotations={"note": "first"}, spec={"size": 1, "teeth": {"n": 8}})
        self.uid = plain["metadata"]["uid"]
        self.create("sprockets", "failing", spec={"size": 1})
        self.create("sprockets", "filtered", spec={"size": 1})
        self.cluster.create("sprockets", "unwatched", metadata={"labels": {"role": "plain", "shard": "other"}})
        self.create("configmaps", "built-in", data={"a": "1"})

        self.edit("plain", spec={"size": 2, "teeth": {"n": None, "shapes": ["flat"]}})
        self.edit("plain", metadata={"annotations": {"note": "second"}, "labels": {"extra": "yes"}})
        for size in (2, 3, 4):
            self.edit("filtered", spec={"size": size})
        self.edit("built-in", "configmaps", data={"a": "2"})
        for name in ("plain", "failing", "filtered", "unwatched"):
            self.keep("sprockets", name)

        def events():
            ours = [e for e in self.cluster.list("events") if e["reason"] in ("Announced", "Warned", "Told", "Caught")]
            found = sorted([e["involvedObject"]["name"], e["type"], e["reason"], e["message"]] for e in ours)
            return found if len(found) == 4 else None

        self.seen["events"] = wait_until(events, "four Events")

    def gauges(self):
        self.create("gauges", "phasing", spec={})
        for count, phase in enumerate(("Low", "High"), 1):
            self.edit("phasing", "gauges", subresource="status", status={"phase": phase})
            self.stage.wait_for("phased", count=count)
        self.create("gauges", "patching", spec={})
        self.keep("gauges", "patching")

    def reactions(self):
        self.cluster.create("pumps", "running", metadata={"labels": {"role": "running"}}, spec={"site": "north"})
        wait_until(lambda: self.keep("pumps", "running")["status"] == {"tick": {"count": 3}}, "three ticks")
        self.cluster.patch("pumps", "running", spec={"site": "south"})
        wait_until(lambda: self.stage.calls("seen", "running")[-1]["site"] == "south", "the edit to be seen")
        self.cluster.delete("pumps", "running")
        wait_until(lambda: self.stage.calls("seen", "running")[-1]["type"] == "DELETED", "the deletion to be seen")
        self.stage.wait_for("polite", count=2)
        self.stage.wait_for("stubborn", count=2)

    def admission(self):
        def ticket(name, seats):
            metadata = {"name": name}
            return {"apiVersion": "test.example/v1", "kind": "Ticket", "metadata": metadata, "spec": {"seats": seats}}

        def attempt(name, seats):
            try:
                url = self.cluster.url("tickets")
                return self.cluster.request("POST", url, ticket(name, seats), query={"dryRun": "All"})["spec"]
            except ApiError as error:
                return [error.code, error.message.rpartition("denied the request: ")[2]]

        wait_until(lambda: "class" in attempt("probe", 1) and 422 in attempt("probe", 5), "the webhooks to be called")
        self.seen["admitted"] = [attempt("dry", 1), attempt("refused", 5)]
        command = [self._kubectl, "--cache-dir=", f"--kubeconfig={self.cluster.kubeconfig}", "create", "-f-"]
        command += ["--validate=false", "-n", self.cluster.namespace]
        done = subprocess.run(command, input=json.dumps(ticket("full", 4)), capture_output=True, text=True, check=True)
        self.seen["warnings"] = done.stderr.splitlines()
        self.keep("tickets", "full")

    def create(self, resource, name, annotations=None, **fields):
        metadata = {"labels": {"role": name}, "annotations": annotations}
        created = self.cluster.create(resource, name, metadata=metadata, **fields)
        self.wait_handled(resource, name)
        return created

    def edit(self, name, resource="sprockets", *, wait=True, **patch):
        self.cluster.patch(resource, name, **patch)
        if wait:
            self.wait_handled(resource, name)

    def wait_handled(self, resource, name):
        """Until kopf's last handled state, which hookop keeps up too, is the object as it stands."""

        def declared(body):
            fields = (body.get("spec") or None, body.get("data"), body.get("metadata", {}).get("labels"))
            return (*fields, body.get("status", {}).get("phase") if resource == "gauges" else None)

        def handled():
            body = self.cluster.get(resource, name)
            last = body["metadata"].get("annotations", {}).get("parts.test.example/handled")
            return last and declared(json.loads(last)) == declared(body)

        wait_until(handled, f"{resource}/{name} to be handled")

    def keep(self, resource, name):
        body = self.cluster.get(resource, name)
        annotations = body["metadata"].get("annotations", {})
        kept = self.seen["objects"][name] = {
            "spec": body.get("spec"),
            "status": body.get("status"),
            "finalizers": body["metadata"].get("finalizers"),
            "annotations": {
                key: json.loads(text) if key.endswith("/handled") else text
                for key, text in annotations.items()
                if "hookop.dev/" not in key
            },
        }
        return kept

    def leave_only(self, name):
        for body in self.cluster.list("sprockets"):
            if body["metadata"]["name"] != name:
                self.cluster.delete("sprockets", body["metadata"]["name"])
        self.cluster.delete("pumps", "early")


def _unregister(cluster):
    for resource in ("mutatingwebhookconfigurations", "validatingwebhookconfigurations"):
        for name in ("parts.test.example", "hookop-parts-test-example"):
            with contextlib.suppress(ApiError):
                cluster.delete(resource, name)
