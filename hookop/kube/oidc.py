"""A kubeconfig's `auth-provider: oidc`, the one provider that kubectl still has."""

import base64
import contextlib
import os
import tempfile
import time

import httpx
import orjson

from hookop.core.documents import Object, lookup
from hookop.kube import go_yaml
from hookop.kube.connection import CredentialsError, Pem, Tls
from hookop.kube.kubeconfig import Section, read_document
from hookop.kube.proxies import proxy_for

# As in client-go: a token this near its end could expire on the way.
_MARGIN_SECONDS = 10
_TIMEOUT_SECONDS = 30


def id_token(user: Section, authority: Pem | None) -> tuple[str, float]:
    """A valid token, and when to ask again. New tokens are saved in the user's kubeconfig, as kubectl saves them."""
    config = user.fields["auth-provider"].get("config", {})
    if missing := [key for key in ("idp-issuer-url", "client-id") if key not in config]:
        raise CredentialsError(f"the oidc auth-provider needs {' and '.join(missing)}")
    if "id-token" not in config or _usable_until(config["id-token"]) <= time.time():
        if not (spent := config.get("refresh-token")):
            raise CredentialsError("the oidc auth-provider has no valid id-token, and no refresh-token")
        config |= _refresh(config, authority)
        _save(user, spent, config)
    return config["id-token"], _usable_until(config["id-token"])


def _usable_until(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        return float(orjson.loads(base64.urlsafe_b64decode(claims + "=="))["exp"]) - _MARGIN_SECONDS
    except (ValueError, KeyError, TypeError):
        raise CredentialsError("the oidc auth-provider's id-token is not a JWT with an expiry") from None


def _refresh(config: Object, authority: Pem | None) -> Object:
    issuer, client, secret = config["idp-issuer-url"].rstrip("/"), config["client-id"], config.get("client-secret", "")
    grant = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    try:
        verify, proxy = Tls(authority).context(), proxy_for(issuer)
        # Releases of httpx differ in how a client takes a proxy, but not in how a transport does.
        transport = httpx.HTTPTransport(verify=verify, proxy=httpx.Proxy(proxy) if proxy else None, trust_env=False)
        with httpx.Client(transport=transport, trust_env=False, timeout=_TIMEOUT_SECONDS) as http:
            found = http.get(f"{issuer}/.well-known/openid-configuration", follow_redirects=True)
            found.raise_for_status()
            endpoint = found.json()["token_endpoint"]
            response = http.post(endpoint, data=grant, auth=(client, secret))
            if response.is_client_error:  # some issuers take the client's name only in the form
                form = grant | {"client_id": client} | ({"client_secret": secret} if secret else {})
                response = http.post(endpoint, data=form)
            response.raise_for_status()
            answer = response.json()
            return {
                "id-token": answer["id_token"],
                "refresh-token": answer.get("refresh_token") or grant["refresh_token"],
            }
    except httpx.HTTPStatusError as error:
        problem = f"it answered {error.response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        problem = str(error)
    except (ValueError, KeyError, TypeError):
        problem = "its answer has no token_endpoint or no id_token"
    raise CredentialsError(f"cannot refresh the oidc id-token at {issuer}: {problem}")


def _save(user: Section, spent: str, config: Object) -> None:
    """An issuer may accept each refresh token once, and kubectl would be left with the spent one."""
    target, lock = os.path.realpath(user.file), f"{user.file}.lock"
    try:
        with contextlib.ExitStack() as stack:
            os.close(os.open(lock, os.O_CREAT | os.O_EXCL))  # the one that kubectl takes
            stack.callback(os.remove, lock)
            document = read_document(target)
            for entry in lookup(document, ("users",)) or ():
                if lookup(entry, ("user", "auth-provider", "config", "refresh-token")) == spent:
                    entry["user"]["auth-provider"]["config"] |= {
                        key: config[key] for key in ("id-token", "refresh-token")
                    }
            with tempfile.NamedTemporaryFile(dir=os.path.dirname(target), delete=False) as file:
                file.write(go_yaml.dump(document).encode())
            os.replace(file.name, target)
    except OSError as error:
        raise CredentialsError(f"cannot save the new oidc tokens: {error}") from None
