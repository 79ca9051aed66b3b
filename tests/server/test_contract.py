"""What api/ publishes is what the server does."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

import hookop
from hookop.core import storage
from hookop.core.baseline import Baseline
from hookop.core.basis import Basis
from hookop.core.converted import Original, Originals
from hookop.core.copying import replace
from hookop.core.inputs import Inputs
from hookop.core.picks import Pick, Requirement
from hookop.core.progress import Attempts, Progress, Record, State
from hookop.core.sync_status import SyncStatus

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "api/annotations.schema.json").read_text())


def check(definition, document):
    jsonschema_rs.validate({"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{definition}"}, document)


def test_the_published_openapi_is_that_of_the_routes():
    generator = runpy.run_path(str(ROOT / "api/generate.py"))
    assert json.loads(generator["PUBLISHED"].read_bytes()) == json.loads(generator["document"]()), "run `make api`"


def test_the_schema_has_exactly_the_fields_of_the_stored_format():
    attempts = Attempts(state=State.RETRYING, failures=1, started=1.0, ended=2.0, due=3.0, error="no")
    facts = {"base": "d", "owes_create": True, "echo": "e", "subs": {"h/sub": attempts}, "tried": ("d",)}
    facts["skipped"] = Basis("s", 1, "d", ("index",))
    which = {"namespace": "n", "names": ("a",), "labels": (Requirement("k", "In", ("v",)),), "within": ("n*",)}
    which |= {"field": ("data",), "unlisted": True, "ready": ("n/a",)}
    pick = Pick(api_version="v1", kind="K", resource="ks", label_selector="a", field_selector="b=c", **which)
    inputs = Inputs(revision="2", results={"a": "d"}, related={pick: "d"}, picked_for=Basis("d", 0, "s", ("cache",)))
    facts |= {"inputs": inputs, "cause": "c"}
    record = Record(path=("spec",), seq=1, digest="d", attempts=attempts, **facts)
    books = {book: {"h": record} for book in ("handlers", "deletion", "resumes", "dropped")}
    books["bases"] = {"d": Baseline({}, ((("a",), "x"),))}
    books |= {"unguarded": facts["skipped"], "finalizers": ("a.example/x",)}
    progress = Progress(uid="u", created=True, ignored=True, rerun="r", api_version="v1", **books)
    notes = {"unapplied": ("a",), "awaited": ("b",), "api_version": "v1", "skipped": ("s",), "status": "d"}
    notes |= {"related": {pick: "d"}, "children": {replace(pick, owner="u"): "d"}}
    synced = SyncStatus(uid="u", seq=1, digest="d", rerun="r", handlers={"h": attempts}, **notes)
    for sample in (attempts, inputs, record, progress, synced):
        assert all(getattr(sample, name) for name in type(sample).__annotations__), "set the new field above"

    plain, sync = json.loads(storage.dump(progress, 1)), json.loads(str(synced))
    packed = json.loads(storage.dump(replace(progress, rerun="r" * 9000), 1))
    for definition, document in (("progress", plain), ("progress", packed), ("sync", sync)):
        check(definition, document)
    fields = {name: set(each.get("properties", ())) for name, each in SCHEMA["$defs"].items()}
    assert (fields["progress"], fields["sync"]) == ({*plain, *packed}, set(sync))
    assert fields["pick"] == set(sync["related"][0]) and SyncStatus.parse(str(synced)) == synced
    assert fields["record"] | fields["attempts"] | fields["skip"] == set(plain["handlers"]["h"])
    assert fields["inputs"] == {*plain["handlers"]["h"]["inputs"], *Inputs(related=None).dump()}
    assert storage.load(storage.dump(progress, 1)).progress == progress
    assert SCHEMA["$defs"]["attempts"]["properties"]["state"]["enum"] == list(State)
    with pytest.raises(jsonschema_rs.ValidationError):
        check("progress", plain | {"handlers": {"h": plain["handlers"]["h"] | {"unheard": 1}}})


def test_the_schema_has_the_fields_of_a_conversions_annotation():
    written = json.loads(str(Originals({"v1": Original({"size": 1}, "d", "why"), "v2": Original(None, "d")})))
    check("conversion", written)
    described = SCHEMA["$defs"]["conversion"]["properties"]["originals"]["additionalProperties"]["properties"]
    assert described.keys() == written["originals"]["v1"].keys()


def test_a_real_objects_annotations_fit_the_schema(cluster, registry, run_operator, provision):
    hookop.on.field("widgets", field="spec.size", id="resize")(lambda: None)
    run_operator(registry, name="acme")
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.patch("widgets", "w", metadata={"annotations": {"acme.hookop.dev/rerun": "1:provision"}})
    annotations = cluster.wait_converged("widgets", "w", operator="acme")["metadata"]["annotations"]
    jsonschema_rs.validate(SCHEMA | {"additionalProperties": False}, annotations)
    for name in ("field-seqs", "progress"):
        check(name, json.loads(annotations[f"acme.hookop.dev/{name}"]))


def test_the_sample_requests_get_the_answers_that_they_promise(cluster, control_plane, run_operator, connect):
    example = ROOT / "examples/databases"
    cluster.apply(example / "crd.yaml", example / "database.yaml")
    operator = run_operator(example / "handlers.py")
    http = connect(operator)
    values = {"server": operator.url, "namespace": cluster.namespace, "token": control_plane.token}
    text = re.sub(r"\{\{(\w+)}}", lambda found: values[found[1]], (ROOT / "api/requests.http").read_text())
    samples = text.split("### ")[1:]
    assert samples
    for sample in samples:
        head, _, body = sample.partition("\n\n")
        title, line, *headers = head.splitlines()
        response = http.request(*line.split(), headers=dict(h.split(": ") for h in headers), content=body.strip())
        assert response.status_code == int(title.split()[-1]), (title, response.text)


def test_schemathesis_finds_no_500_and_no_undocumented_answer(
    cluster, control_plane, tmp_path, registry, run_operator, provision
):
    cluster.create("widgets", "w", spec={"fail": "so that no wait lasts"})
    operator = run_operator(registry)
    # Left to chance, no request would get past the 404s.
    (tmp_path / "schemathesis.toml").write_text(f"""
        [[operations]]
        include-path = "/watches"
        # Only `hookop serve` has this to give; `hookop run` says so with a 503.
        checks.not_a_server_error.expected-statuses = ["4xx", "503"]
        [[operations]]
        include-path = "/v1/watch"
        parameters = {{ "query.seconds" = 0.01 }}
        [[operations]]
        include-path-regex = "^/v1/objects/"
        parameters = {{ "path.resource" = "widgets", "path.namespace" = "{cluster.namespace}" }}
        [[operations]]
        include-path-regex = "^/v1/objects/.*/(reconcile|pause|unpause)"
        parameters = {{ "path.resource" = "widgets", "path.namespace" = "{cluster.namespace}", "path.name" = "w" }}
    """)
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{operator.url}/openapi.json"),
        *("--tls-verify=false", f"--header=Authorization: Bearer {control_plane.token}"),
        *("--seed=20240607", "--max-examples=15", "--generation-database=none", "--phases=examples,coverage,fuzzing"),
        "--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "hookop.dev/rerun" in cluster.get("widgets", "w")["metadata"]["annotations"], "no trigger got through"
