import copy

import pytest
from hypothesis import given

from hookop.core.diff import diff
from hookop.core.documents import MAX_DEPTH, TooDeepError, decode, encode_within_limit, merged, replaced
from hookop.core.essence import essence, field_key, scope
from hookop.core.patches import from_merge_patch
from tests.core.strategies import documents, merge_patches


def patched(document, operations):
    """JSON patch as far as hookop uses it."""
    document = copy.deepcopy(document)
    for operation in operations:
        *parents, last = [key.replace("~1", "/").replace("~0", "~") for key in operation["path"].split("/")[1:]]
        parent = document
        for key in parents:
            parent = parent[key]
        if operation["op"] == "test":
            assert parent.get(last) == operation["value"]
        elif operation["op"] == "add":
            parent[last] = operation["value"]
        else:
            del parent[last]
    return document


@given(documents, merge_patches)
def test_a_merge_patch_and_its_json_patch_do_the_same(document, patch):
    assert patched(document, from_merge_patch(document, patch)) == merged(document, patch)


def test_a_json_patch_fails_rather_than_replace_a_mapping_that_has_appeared():
    with pytest.raises(AssertionError):
        patched({"status": {"theirs": 1}}, from_merge_patch({}, {"status": {"ours": 1}}))


@given(documents, documents)
def test_a_diff_leads_from_old_to_new(old, new):
    items = diff(old, new)
    assert bool(items) == (old != new)
    assert diff(replaced(old, {item.field: item.new for item in items}), new) == ()


def test_a_diff_takes_lists_whole_and_none_as_absent():
    assert diff({"l": [1, 2], "n": None, "r": 1}, {"l": [1, 3], "a": 1}) == (
        ("add", ("a",), None, 1),
        ("change", ("l",), [1, 2], [1, 3]),
        ("remove", ("r",), 1, None),
    )


def test_the_essence_is_what_users_declare():
    annotations = {
        "theirs": "1",
        "nothookop.dev/seq": "2",
        "hookop.dev/seq": "3",
        "acme.hookop.dev/progress": "{}",
        "kopf.zalando.org/last-handled-configuration": "{}",
        "own.example/kopf-managed": "yes",
        "own.example/state": "{}",
        "kubectl.kubernetes.io/last-applied-configuration": "{}",
    }
    metadata = {"name": "n", "finalizers": ["f"], "labels": {"l": "1"}, "annotations": annotations}
    body = {"apiVersion": "v1", "kind": "K", "metadata": metadata, "data": {"d": "1"}, "status": {"s": 1}}
    declared = {"theirs": "1", "nothookop.dev/seq": "2"}
    assert essence(body) == {"data": {"d": "1"}, "metadata": {"labels": {"l": "1"}, "annotations": declared}}
    assert scope(body, ("metadata", "annotations")) == declared
    assert scope(body, ("status", "s")) == 1


def test_keys_with_dots_do_not_share_a_counter():
    assert len({field_key(path) for path in [("a", "b"), ("a.b",), ("a\\", "b"), ("a\\.b",)]}) == 4


def nested(depth):
    return b'{"a":' * depth + b'"\\"}]"' + b"}" * depth


def test_the_depth_limit_is_exact():
    assert encode_within_limit(decode(nested(MAX_DEPTH))) == nested(MAX_DEPTH)
    with pytest.raises(TooDeepError):
        encode_within_limit(decode(nested(MAX_DEPTH + 1)))


def test_what_is_too_deep_to_parse_spares_its_neighbours():
    before, deep, after = decode(b'[{"n": 1},' + nested(9000) + b',{"n": 2}]')
    assert (before, after) == ({"n": 1}, {"n": 2})
    with pytest.raises(TooDeepError):
        encode_within_limit(deep)
