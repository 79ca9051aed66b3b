"""The files that `hookop dev --apply` and `Cluster.apply` are given."""

import pytest

from hookop.errors import OperatorError
from hookop.kube.manifests import read_manifests
from tests.support.crds import crd

NOTE = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: note\ndata:\n  day: 2030-01-02\n  text: größer\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (file := tmp_path / "note.yaml").write_text(f"---\n{NOTE}---\n# nothing\n", encoding=encoding, newline=newline)
    assert [each["data"] for each in read_manifests(file)] == [{"day": "2030-01-02", "text": "größer"}]


def test_a_document_that_is_no_manifest_is_named(tmp_path):
    (file := tmp_path / "two.yaml").write_text(f"{NOTE}---\nkind: ConfigMap\n")
    with pytest.raises(OperatorError, match=r"two\.yaml: document 2 needs an apiVersion"):
        read_manifests(file)


def test_an_empty_file_is_refused(tmp_path):
    (file := tmp_path / "empty.yaml").write_text("# nothing\n")
    with pytest.raises(OperatorError, match=r"empty\.yaml holds no manifest"):
        read_manifests(file)


def test_a_crd_whose_name_is_taken_is_refused_with_the_name(cluster):
    with pytest.raises(OperatorError, match=r'will not serve widowers\.test\.example: "widx" is already in use'):
        cluster.apply(crd("Widower", short_names=["widx"]))
    cluster.apply(crd("Widower", short_names=["wdr"]))
    assert cluster.list("widowers") == []
