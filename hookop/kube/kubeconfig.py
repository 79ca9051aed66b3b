"""Reading kubeconfig files and picking a context from them, by client-go's rules."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hookop.core.documents import Object
from hookop.kube import go_yaml
from hookop.kube.connection import CredentialsError

# The type of each field that client-go knows. Path is a string that is relative to the file, [x] a list, and {str: x} a
# mapping with any keys. Nothing but a plugin reads `extensions`, and `preferences` are for kubectl's output.
_EXTENSIONS = [{"name": str, "extension": object}]
_EXEC = {
    "apiVersion": str,
    "command": str,
    "args": [str],
    "env": [{"name": str, "value": str}],
    "installHint": str,
    "interactiveMode": str,
    "provideClusterInfo": bool,
}
_SECTIONS: dict[str, Object] = {
    "context": {"cluster": str, "user": str, "namespace": str, "extensions": _EXTENSIONS},
    "cluster": {
        "server": str,
        "certificate-authority": Path,
        "certificate-authority-data": str,
        "insecure-skip-tls-verify": bool,
        "tls-server-name": str,
        "proxy-url": str,
        "disable-compression": bool,
        "extensions": _EXTENSIONS,
    },
    "user": {
        "token": str,
        "tokenFile": Path,
        "username": str,
        "password": str,
        "client-certificate": Path,
        "client-certificate-data": str,
        "client-key": Path,
        "client-key-data": str,
        "exec": _EXEC,
        "auth-provider": {"name": str, "config": {str: str}},
        "as": str,
        "as-uid": str,
        "as-groups": [str],
        "as-user-extra": {str: [str]},
        "extensions": _EXTENSIONS,
    },
}
# A section's own fields are checked only if it is used.
_FILE: Object = {"apiVersion": str, "kind": str, "current-context": str, "preferences": object, "extensions": object}
_FILE |= {f"{kind}s": [{"name": str, kind: object}] for kind in _SECTIONS}
_TYPE_NAMES = {str: "a string", bool: "true or false", list: "a list", dict: "a mapping"}
# A typing slip can turn a token into a key, so only what looks like a field's name is shown.
_FIELD_NAME = re.compile(r"[A-Za-z][a-z]*(?:[-_A-Z][a-z]+){0,4}")


@dataclass(frozen=True, slots=True)
class Section:
    """A cluster or a user. Its fields have the right types and absolute paths, and empty ones are left out."""

    name: str
    fields: Object = field(repr=False)
    file: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Context:
    """The part of a kubeconfig that is used."""

    name: str
    namespace: str
    cluster: Section
    user: Section
    remarks: Sequence[str]
    """What kubectl passes over in silence."""


def load_context(files: Sequence[str], name: str | None) -> Context:
    """The named context, or the current one. The first file to set a thing wins, and missing files are skipped."""
    remarks: list[str] = []
    configs = {file: _read(file, remarks) for file in files if os.path.exists(file)}

    def find(kind: str, wanted: str) -> Section | None:
        for file, config in configs.items():
            for entry in config.get(f"{kind}s", ()):
                if entry.get("name", "") == wanted:
                    checker = _Checker(os.path.dirname(file), remarks)
                    return Section(wanted, checker.check(entry.get(kind), _SECTIONS[kind], f"{kind}[{wanted}]"), file)
        return None

    name = name or next(filter(None, (config.get("current-context") for config in configs.values())), "")
    if (context := find("context", name)) is None:
        raise CredentialsError(f"it has no context {name!r}" if name else "it has no current-context: give --context")
    cluster_name, user_name = context.fields.get("cluster", ""), context.fields.get("user", "")
    if (cluster := find("cluster", cluster_name)) is None:
        raise CredentialsError(f"it has no cluster {cluster_name!r}, which the context {name!r} names")
    if (user := find("user", user_name)) is None:
        user = Section(user_name, {})
        if user_name:
            remarks.append(f"it has no user {user_name!r}, so requests carry no credentials")
    if os.sep in (plugin := user.fields.get("exec", {})).get("command", ""):  # a bare name is looked up on the PATH
        plugin["command"] = os.path.normpath(os.path.join(os.path.dirname(user.file), plugin["command"]))
    return Context(name, context.fields.get("namespace", "default"), cluster, user, remarks)


def read_document(file: str) -> Any:
    """A file as it stands. Like kubectl, it takes the first document."""
    try:
        return next(iter(go_yaml.load_all(Path(file).read_bytes())), None)
    except OSError as error:
        raise CredentialsError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise CredentialsError(f"{os.path.basename(file)}, {error}") from None


def _read(file: str, remarks: list[str]) -> Object:
    name = os.path.basename(file)
    config: Object = _Checker(os.path.dirname(file), remarks).check(read_document(file), _FILE, name)
    if (config.get("apiVersion", "v1"), config.get("kind", "Config")) != ("v1", "Config"):
        raise CredentialsError(f"{name} must have apiVersion v1 and kind Config")
    for kind in _SECTIONS:
        names = [entry.get("name", "") for entry in config.get(f"{kind}s", ())]
        if twice := next((each for each in names if names.count(each) > 1), None):
            raise CredentialsError(f"{name} has more than one {kind} {twice!r}")
    return config


@dataclass(frozen=True, slots=True)
class _Checker:
    folder: str
    remarks: list[str]

    def check(self, value: Any, shape: Any, where: str) -> Any:
        """The value in its shape. As in Go, null is the empty value of any type."""
        if shape is object:
            return value
        expected: Any = str if shape is Path else shape if isinstance(shape, type) else type(shape)
        if value is None:
            return expected()
        if not isinstance(value, expected):
            raise CredentialsError(f"{where} must be {_TYPE_NAMES[expected]}")
        if expected is list:
            return [self.check(item, shape[0], f"{where}[{index}]") for index, item in enumerate(value)]
        if expected is dict:
            return self._fields(value, dict.fromkeys(value, shape[str]) if str in shape else shape, where)
        return os.path.join(self.folder, value) if shape is Path and value else value

    def _fields(self, mapping: Object, shapes: Mapping[str, Any], where: str) -> Object:
        fields = {}
        for key, value in mapping.items():
            shown = f"{where}.{key if _FIELD_NAME.fullmatch(key) else '<hidden>'}"
            if key not in shapes:
                self.remarks.append(f"{shown} is no field that kubectl knows, and has no effect")
            elif checked := self.check(value, shapes[key], shown):
                fields[key] = checked
        return fields
