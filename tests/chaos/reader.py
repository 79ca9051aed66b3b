"""Asks for the verdict as `hookop wait` does, and keeps each "converged" to be checked against the journal."""

import asyncio
import contextlib
import itertools
import random
import re
import time

from hookop.core.annotations import Identity
from hookop.core.resources import Selector
from hookop.errors import RequestError
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.kube.discovery import discover
from hookop.kube.errors import KubeError
from hookop.status.clients import FromCluster
from hookop.status.inspector import Inspector
from hookop.testing.background import BackgroundLoop
from tests.chaos.checks import Sample, children_of

PAUSE_SECONDS = 0.02


class Reader:
    """A context manager. It goes on asking until it is left."""

    def __init__(self, kubeconfig, users):
        self._client, self._users = Client(DefaultLogin(str(kubeconfig))), users
        self.asked, self.samples = 0, []

    def __enter__(self):
        self._background = BackgroundLoop()
        self._background.run(self._client.__aenter__())
        served = self._background.run(discover(self._client))
        self._inspector = Inspector(
            self._client, Identity(), Selector.parse("widgets").select(served)[0], served=served
        )
        self._source = FromCluster(self._client, Identity(), served)
        self._leaving = False
        self._asking = self._background.start(self._keep_asking())
        return self

    def __exit__(self, *_):
        self._leaving = True
        try:
            self._asking.result()
        finally:
            self._background.run(self._client.__aexit__())
            self._background.close()

    def ask(self, name):
        self._background.run(self._ask(name))

    def reports(self):
        """Of every object, as for `hookop wait --all`."""
        return self._background.run(self._source.every("widgets", "default"))

    async def _keep_asking(self):
        # A verdict is most likely to be wrong soon after a change.
        for names in itertools.cycle([self._users.names, self._users.recent, self._users.recent]):
            if self._leaving:
                return
            await self._ask(random.choice(names or self._users.names))
            await asyncio.sleep(PAUSE_SECONDS)

    async def _ask(self, name):
        with contextlib.suppress(KubeError, RequestError):
            began = time.time()
            body = await self._inspector.read("default", name)
            ended = time.time()
            report = await self._inspector.report(body)
            judged = time.time()
            self._users.export(body, report.converged)
            self.asked += 1
            if report.converged:
                sample = Sample(body, report.seq, ids_in(report), revision_in(report), began, ended, judged)
                try:
                    sample = sample._replace(children=await self._children_at(sample))
                finally:
                    self.samples.append(sample)

    async def _children_at(self, sample):
        name = sample.body["metadata"]["name"]
        url = "/api/v1/namespaces/default/configmaps"
        children = {child: await self._client.find(f"{url}/{child}") for child in children_of(name)}
        unchanged = await self._inspector.read("default", name) == sample.body
        return children if unchanged and not self._users.touched_children(name, since=sample.began) else None


def ids_in(report):
    return frozenset(handler.id.partition("/")[0] for handler in report.handlers)


def revision_in(report):
    """The stored one, which a reader with a kubeconfig goes by and has to name."""
    found = re.search(r"revision (\w+) of login", " ".join(report.unchecked))
    return found and found[1]
