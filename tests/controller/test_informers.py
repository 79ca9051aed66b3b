"""A store never goes back, whichever of the watch and a write's reply comes first."""

import pytest

from hookop.controller.informer import Informer, Watch
from hookop.controller.scope import WatchScope
from hookop.controller.store import Entry, Key
from hookop.core.resources import Resource

MAPS = Resource("", "v1", "configmaps", kind="ConfigMap")
KEY = Key(MAPS, "default", "a")


def body(version, uid="first", owner=None):
    owners = [{"uid": owner, "controller": True}] if owner else []
    metadata = {"namespace": "default", "name": "a", "uid": uid, "resourceVersion": str(version)}
    return {"metadata": metadata | {"ownerReferences": owners}}


class Following:
    def __init__(self):
        self.informer = Informer(None, WatchScope([MAPS]), Watch(MAPS, {}))
        (self._reflector,) = self.informer.reflectors.values()
        self.deltas, self.events = [], []
        self.informer.on_delta(lambda delta: self.deltas.append(delta.new and delta.new.version))
        self.informer.on_event(lambda key, event_type, body: self.events.append(event_type))
        self.list()

    def list(self, *bodies):
        self.informer.listed(self._reflector, {Key.of(MAPS, each): Entry.of(each) for each in bodies})
        self._reflector.has_listed = True

    def watch(self, event_type, state):
        self.informer.changed(event_type, state)
        self._reflector.reached = int(state["metadata"]["resourceVersion"])

    @property
    def version(self):
        return (entry := self.informer.store.get(KEY)) and entry.version


@pytest.fixture
def kind():
    return Following()


def test_older_states_and_the_echo_of_a_write_are_events_but_no_changes(kind):
    kind.watch("ADDED", body(1))
    kind.informer.written(body(3), kind.informer.store.get(KEY))
    for version in (2, 3, 4):
        kind.watch("MODIFIED", body(version))
    assert (kind.deltas, kind.events) == ([1, 3, 4], ["ADDED", "MODIFIED", "MODIFIED", "MODIFIED"])


def test_a_reply_that_the_watch_has_overtaken_is_dropped(kind):
    kind.watch("ADDED", body(1))
    based_on = kind.informer.store.get(KEY)
    kind.watch("MODIFIED", body(3))
    kind.informer.written(body(2), based_on)
    assert kind.version == 3


def test_a_reply_brings_no_deleted_object_back(kind):
    kind.watch("ADDED", body(1))
    based_on = kind.informer.store.get(KEY)
    kind.watch("DELETED", body(2))
    kind.informer.written(body(1))
    kind.informer.written(body(3), based_on)  # it has only left the selector
    assert (kind.version, kind.deltas) == (None, [1, None])


def test_an_object_that_was_made_again_outlasts_the_events_of_its_namesake(kind):
    kind.watch("ADDED", body(1))
    kind.informer.deleted(body(1))
    kind.informer.written(body(4, uid="second"))
    kind.watch("MODIFIED", body(2))
    kind.watch("DELETED", body(3))
    assert (kind.version, kind.deltas) == (4, [1, None, 4])


def test_a_relist_tells_of_a_namesake_as_a_deletion_and_a_creation(kind):
    kind.watch("ADDED", body(1))
    kind.list(body(5, uid="second"))
    kind.list(body(5, uid="second"))
    assert (kind.deltas, kind.events) == ([1, None, 5], ["ADDED", "DELETED", "ADDED"])


def test_an_index_follows_its_store_and_ends_empty(kind):
    index = kind.informer.store.index(lambda entry: [owner["uid"]] if (owner := entry.metadata["owner"]) else [])
    kind.watch("ADDED", body(1, owner="x"))
    kind.watch("MODIFIED", body(2, owner="y"))
    assert index == {"y": {KEY}}
    kind.watch("DELETED", body(3, owner="y"))
    assert index == {}


def test_a_child_that_we_have_labelled_again_outlasts_the_news_that_it_lost_its_label(kind):
    kind.watch("ADDED", body(4))
    kind.informer.written(body(6))
    kind.watch("DELETED", body(5))
    assert kind.version == 6
    kind.watch("ADDED", body(6))
    kind.watch("DELETED", body(7))
    assert kind.version is None


@pytest.mark.parametrize("catch_up", [lambda kind: kind.watch("DELETED", body(2)), lambda kind: kind.list()])
def test_our_own_deletion_is_no_sign_of_a_restore_until_the_watch_has_passed_it(kind, catch_up):
    (reflector,) = kind.informer.reflectors.values()
    kind.watch("ADDED", body(1))
    kind.informer.deleted(body(1))
    assert kind.informer.agrees(reflector, {KEY: 1})
    catch_up(kind)
    assert not kind.informer.agrees(reflector, {KEY: 1})


def test_the_echo_of_a_write_is_not_encoded_unless_events_have_a_listener(monkeypatch):
    informer = Informer(None, WatchScope([MAPS]), Watch(MAPS, {}))
    informer.written(body(3))
    monkeypatch.delattr(Entry, "of")
    informer.changed("MODIFIED", body(2))
    informer.changed("MODIFIED", body(3))
    assert (informer.store.get(KEY).version, informer.store.get(KEY).ahead) == (3, False)
