"""Which proxy leads to a server, by client-go's rules. Python's own know no address ranges."""

import contextlib
import os
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from hookop.kube.connection import CredentialsError


def proxy_for(server: str, named: str | None = None) -> str | None:
    """The `named` one, or else that of the environment; None for a direct connection."""
    if named:
        return _checked(named, "proxy-url")
    url = urlsplit(server)
    variable = f"{url.scheme.upper()}_PROXY"
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    if not (proxy := _variable(variable)) or host == "localhost":
        return None
    if (address := _address(host)) and address.is_loopback:
        return None
    if any(_covers(entry.strip(), host, port) for entry in _variable("NO_PROXY").lower().split(",")):
        return None
    return _checked(proxy if "://" in proxy else f"http://{proxy}", variable)


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _checked(proxy: str, source: str) -> str:
    """An error leaves the URL out, as it may hold a password."""
    with contextlib.suppress(ValueError):
        url = urlsplit(proxy)
        if url.scheme.startswith("socks"):
            raise CredentialsError(f"{source} names a SOCKS proxy, which hookop cannot use: give an HTTP proxy")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return proxy
    raise CredentialsError(f"{source} is not a URL such as http://proxy:3128")


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is `*`, a range, or an address or a domain with an optional port."""
    address = _address(host)
    with contextlib.suppress(ValueError):
        network = ip_network(entry, strict=False)
        return address is not None and address in network
    name, colon, only_port = entry.rpartition(":")
    if not colon:
        name = entry
    elif only_port not in ("", str(port)):
        return False
    if address:
        return entry == "*" or address == _address(name.strip("[]"))
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return entry == "*" or (bool(name) and f".{host}".endswith(f".{name}"))


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
