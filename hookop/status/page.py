"""The status page. Its files are the same for everyone; the objects come from `/v1`, with the visitor's token."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response

router = APIRouter(include_in_schema=False)

_STATIC = files(__package__) / "static"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    # The page holds a token and shows users' text: no script may run but its own, and no string may become markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def _serve(path: str, name: str) -> None:
    @router.get(path)
    def send() -> Response:
        return Response((_STATIC / name).read_bytes(), headers=_HEADERS, media_type=_TYPES[PurePath(name).suffix])


_serve("/", "status.html")
# A route each, so that no part of a request ever names a file.
for _file in _STATIC.iterdir():
    if _file.name.endswith((".js", ".css")):
        _serve(f"/static/{_file.name}", _file.name)
