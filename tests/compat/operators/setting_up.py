"""Start-up, settings, login, probes and clean-up."""

import itertools
import logging
import os

import kopf
from journal import note


class NotedBase(kopf.AnnotationsDiffBaseStorage):
    def build(self, *, body, extra_fields=None):
        return super().build(body=body, extra_fields=extra_fields)


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, memo: kopf.Memo, logger, **_):
    settings.watching.client_timeout = 660
    settings.watching.server_timeout = 600
    settings.watching.connect_timeout = 20
    settings.watching.label_selectors["sprockets"] = "shard!=other"
    settings.persistence.finalizer = "parts.test.example/cleanup"
    settings.persistence.diffbase_storage = NotedBase(prefix="parts.test.example", key="handled")
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix="parts.test.example")
    settings.posting.enabled = True
    settings.posting.level = logging.INFO
    settings.networking.error_backoffs = itertools.repeat(1)
    settings.networking.request_timeout = 40
    settings.peering.priority = 7
    settings.scanning.disabled = False
    settings.execution.max_workers = 8
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1",
        port=int(os.environ["WEBHOOK_PORT"]),
        host="127.0.0.1",
        certfile=os.environ["CERTIFICATE"],
        pkeyfile=os.environ["PRIVATE_KEY"],
        cafile=os.environ["AUTHORITY"],
    )
    settings.admission.managed = "parts.test.example"
    memo.greeting = "hello"
    logger.info("Configured")
    note("startup", is_settings=isinstance(settings, kopf.OperatorSettings))


@kopf.on.login()
def login(**arguments):
    found = kopf.login_via_pykube(**arguments) or kopf.login_via_client(**arguments)
    found = found or kopf.login_with_kubeconfig(**arguments)
    note("login", server=found.server, is_info=isinstance(found, kopf.ConnectionInfo))
    return found


@kopf.on.probe(id="greeting")
def probe(memo, **_):
    return {"says": memo.greeting}


@kopf.on.cleanup()
async def cleanup(memo, **_):
    note("cleanup", greeting=memo.greeting)
