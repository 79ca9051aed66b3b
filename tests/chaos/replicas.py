"""The operator's processes in a storm."""

import json
import os
import re
from pathlib import Path

from hookop.local.processes import free_port
from tests.chaos.releases import RELEASES
from tests.support.processes import Hookop
from tests.support.proxy import Proxy
from tests.support.tails import Tail

LEASE_SECONDS = 6
ROOT = Path(__file__).parents[2]


class Replica:
    """Started again whenever it ends, as a Deployment would."""

    def __init__(self, folder, plane, stack, shards):
        self._shards, self.is_wanted = shards, True
        self.address = f"127.0.0.1:{free_port()}"
        self.proxy = stack.enter_context(Proxy(plane.url))
        self._folder, self.process, self.release, self.starts = folder, None, None, 0
        self._kubeconfig = plane.write_kubeconfig(
            folder / self.address[-5:], {"token": plane.token}, server=self.proxy.url
        )
        stack.callback(lambda: self.process and self.process.kill())

    def keep_running(self, webhook_url, seed, release):
        if self.is_wanted and not self.lives:
            self.starts, self.release = self.starts + 1, release
            flags = ["--kubeconfig", self._kubeconfig, "--listen", self.address, "--webhook-url", webhook_url]
            self._log, self._news = Tail(log := self._folder / f"{self.address[-5:]}-{self.starts}.log"), ""
            self.process = Hookop(
                log,
                *("run", Path(__file__).with_name("handlers.py"), *flags, "--lease-duration", LEASE_SECONDS),
                *("--shards", self._shards),
                env={
                    "PYTHONPATH": os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH")))),
                    "CHAOS_FOLDER": str(self._folder),
                    "CHAOS_SEED": f"{seed}-{self.starts}",
                    "CHAOS_RELEASE": json.dumps([release, RELEASES[release]]),
                },
            )

    @property
    def lives(self):
        return self.process is not None and self.process.process.poll() is None

    @property
    def leads(self):
        return self.lives and "Leading: " in self.news()

    @property
    def is_ready(self):
        return "Ready: " in self.news()

    def news(self):
        """The lines of its log that are about no object."""
        self._news += "".join(line for line in self._log.new_text().splitlines(True) if "[Widget " not in line)
        return self._news

    @property
    def shards(self):
        """Those that it works on, by its log."""
        held = set()
        for verb, numbers in re.findall(r"([Tt]ook|Handed over) shards? ([\d, ]+) of", self.news()):
            shards = set(map(int, numbers.split(",")))
            held = held - shards if verb == "Handed over" else held | shards
        return held if self.lives else set()
