import _thread
import inspect
import json
import logging

from hookop.logs import JsonFormatter, ObjectLogger, PlainFormatter
from hookop.testing import wait_until

BODY = {"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"namespace": "shop", "name": "db", "uid": "u"}}


def record_of(caplog, message):
    ObjectLogger(BODY, handler="provision", seq=0, outcome="retrying").log(logging.WARNING, message)
    return caplog.records[-1]


def test_a_plain_line_names_the_object_handler_seq_and_outcome(caplog):
    line = PlainFormatter().format(record_of(caplog, "100% sure"))
    assert line.endswith("WARNING [Database shop/db handler=provision seq=0 outcome=retrying] 100% sure")


def test_users_text_can_neither_forge_a_line_nor_drive_the_terminal(caplog):
    line = PlainFormatter().format(record_of(caplog, "a\n2026 ERROR forged\r\x1b[2J"))
    assert line.splitlines()[1:] == ["    2026 ERROR forged\\r\\x1b[2J"]


def test_a_json_line_has_them_as_fields(caplog):
    record = record_of(caplog, "")
    record.msg = "two\nlines \udc80"  # set afterwards, as pytest could not report it
    entry = json.loads(JsonFormatter().format(record))
    assert entry["object"] == {"apiVersion": "example.com/v1", "kind": "Database", **BODY["metadata"]}
    assert (entry["handler"], entry["seq"], entry["outcome"]) == ("provision", 0, "retrying")
    assert entry["message"] == "two\nlines \\udc80"


def test_a_record_names_its_caller_however_it_is_logged(caplog):
    logger = ObjectLogger({"metadata": {"name": "db"}}, handler="provision")
    line = inspect.currentframe().f_lineno
    logger.warning("of %d", 1)
    logger.log(logging.WARNING, "of %d", 1)
    logger.warning("of %d", 1, stacklevel=1)
    found = [(r.pathname, r.funcName, r.lineno - line, r.msg, r.args, r.handler) for r in caplog.records]
    here = __file__, inspect.currentframe().f_code.co_name
    assert found == [(*here, offset, "of %d", (1,), "provision") for offset in (1, 2, 3)]


def test_a_logger_heeds_what_its_user_has_overridden(caplog, monkeypatch):
    class Quiet(ObjectLogger):
        def isEnabledFor(self, level):  # noqa: N802
            return level >= logging.ERROR

    Quiet(BODY).warning("unheard")
    logger = ObjectLogger(BODY)
    logger.process = lambda msg, kwargs: (f"one's {msg}", kwargs)
    logger.warning("line")
    monkeypatch.setattr(ObjectLogger, "process", lambda _, msg, kwargs: (f"everyone's {msg}", kwargs))
    ObjectLogger(BODY).warning("line")
    assert caplog.messages == ["one's line", "everyone's line"]


def test_a_logger_needs_no_caller(caplog):
    _thread.start_new_thread(ObjectLogger(BODY).log, (logging.WARNING, "as from atexit"))
    wait_until(lambda: caplog.messages == ["as from atexit"], timeout=5)
