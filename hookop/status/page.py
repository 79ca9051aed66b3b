"""The status page. Its files are the same for everyone; the objects come from `/v1`, with the visitor's token."""

from importlib.resources import files

from fastapi import APIRouter, Response

router = APIRouter(include_in_schema=False)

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


def _serve(path: str, name: str, media_type: str) -> None:
    @router.get(path)
    def send() -> Response:
        return Response((files(__package__) / "static" / name).read_bytes(), headers=_HEADERS, media_type=media_type)


_serve("/", "status.html", "text/html")
_serve("/static/status.js", "status.js", "text/javascript")
_serve("/static/status.css", "status.css", "text/css")
