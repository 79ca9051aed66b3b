"""Whether to register the webhooks of an operator that has a server and no `settings.admission.managed`.

kopf registers none, and a chart's configuration calls the server. Operators that have moved to hookop rely on it to
register them. So it does, unless they would be called twice or could not be called at all.
"""

import ipaddress
import socket
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import urlsplit

from hookop.admission.published import address_of, probe_of, webhooks_of
from hookop.core.annotations import Identity
from hookop.core.documents import Object
from hookop.core.resources import MUTATING, VALIDATING
from hookop.kube import access
from hookop.kube.client import Client
from hookop.kube.errors import ApiError
from hookop.kube.retry import retry_transient
from hookop.options import Options
from hookop.tls.certificates import hosts_of
from hookop.tls.sources import Folder


async def obstacle(options: Options, client: Client, paths: Collection[str]) -> str | None:
    """Why not to register at the address in `options`. `paths` are kopf's for the admission handlers."""
    name, host = Identity(options.name).manager, urlsplit(options.webhook_url or "//127.0.0.1").hostname or ""
    if await access.lacking(client, [access.Permission("update", MUTATING.group, MUTATING.plural, name=name)]):
        return "this account may not write webhook configurations"
    own = webhooks_of(await _read(client, MUTATING.url(name=name)))
    if any(address_of(each) == options.webhook_url for each in own if probe_of(each)):
        return None  # left as they are, they would name a CA that is gone, and refuse every write
    for kind in (MUTATING, VALIDATING) if paths else ():
        for each in (await _read(client, kind.url())).get("items") or ():
            if any(_path_of(webhook) in paths for webhook in webhooks_of(each)):
                return f"the configuration {each['metadata']['name']} calls its handlers"
    if host.endswith((".svc", ".cluster.local")) or (_is_loopback(host) and not await _is_beside_the_api(client)):
        return f"the API server cannot reach {host}"
    if options.tls_dir and not any(fnmatchcase(host, each) for each in hosts_of(await Folder(options.tls_dir)())):
        return f"the certificate is not for {host}"
    return None


async def _read(client: Client, url: str) -> Object:
    try:
        return await retry_transient("look for webhook configurations", partial(client.find, url)) or {}
    except ApiError as error:
        if error.code != 403:
            raise
        return {}


def _path_of(webhook: Object) -> str:
    config = webhook["clientConfig"]
    return str(urlsplit(config["url"]).path if "url" in config else config["service"].get("path"))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _is_beside_the_api(client: Client) -> bool:
    """By the address that it advertises, since kind and port forwarding put a distant one on loopback."""
    for each in (await _read(client, "/api")).get("serverAddressByClientCIDRs") or ():
        host = each["serverAddress"].rpartition(":")[0].strip("[]")
        try:
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
                trial.bind((host, 0))
        except OSError:  # not one of this machine's
            continue
        return True
    return False
