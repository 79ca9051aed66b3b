import asyncio

from hookop.controller.workqueue import WorkQueue


def take_all(queue):
    async def take():
        return [await queue.take() for _ in range(len(queue))]

    return asyncio.run(take())


def test_a_key_is_queued_once_however_often_it_changes():
    queue = WorkQueue()
    for key in "abab":
        queue.add(key)
    assert take_all(queue) == ["a", "b"]


def test_a_key_that_changes_while_it_is_worked_on_comes_back_only_afterwards():
    queue = WorkQueue()
    queue.add("a")
    take_all(queue)
    queue.add("a")
    assert take_all(queue) == []
    queue.done("a")
    assert take_all(queue) == ["a"]
    queue.done("a")
    assert take_all(queue) == []


def test_an_edit_goes_ahead_of_the_first_list():
    queue = WorkQueue()
    for key in "abc":
        queue.add(key, backlog=True)
    queue.add("c")
    queue.add("new")
    assert take_all(queue) == ["c", "new", "a", "b"]


def test_constant_edits_do_not_starve_the_first_list():
    queue = WorkQueue()
    queue.add("listed", backlog=True)
    for key in range(100):
        queue.add(key)
    assert take_all(queue).index("listed") < 20
