"""The dashboard's FastAPI app: signing in and out, its routes, and what it says when it has no figures."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from urllib.parse import parse_qs

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..config.dashboard import DashboardSettings
from ..config.errors import SetupError
from ..reports.line_items.files import explain_failures, make_folder
from .answers import Answers, NotPriced
from .files import OperatorFiles
from .gate import Address, Gate
from .pages import Pages, Visit, render
from .refreshing import Refresher
from .viewers import SESSION_SECONDS, Viewer
from .views import API, View

COOKIE = "ugw_session"
PAGES_AT_ONCE = 2  # the others wait their turn, which keeps memory bounded
MOST_WAITING = 200
FORM_LIMIT = 16 * 1024
RETRY_SECONDS = 2
_DASHBOARD_PAGE = re.compile(r"\./[a-z]*(\?[!-~]*)?")  # signing in leads nowhere else
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:;"
    " form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@contextmanager
def open_dashboard(settings: DashboardSettings, operator_key: str) -> Iterator[FastAPI]:
    """Give the app, and keep its figures fresh until this block ends."""
    files = OperatorFiles(settings)
    with make_folder() as folder:
        refresher = Refresher(settings, files, folder)
        with refresher.run():
            gate = Gate(operator_key, settings.locate_ledger())
            answers = Answers(settings, files, refresher.store, folder)
            yield _create_app(gate, Pages(settings, files, answers, gate.tokens))


def _create_app(gate: Gate, pages: Pages) -> FastAPI:
    """Return the app with its security headers, health check, sign-in, guarded pages and error pages."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    @app.middleware("http")
    async def add_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await call_next(request)
        response.headers.update(HEADERS)
        return response

    @app.get("/healthz")
    async def check_health() -> Response:
        return PlainTextResponse("ok")

    _add_sign_in(app, gate)
    for_pages = CapacityLimiter(PAGES_AT_ONCE)
    for_files = CapacityLimiter(1)  # a download can take seconds, and must not hold up the pages
    for path, handler, limiter in (
        ("", pages.show_overview, for_pages),
        ("table", pages.show_table, for_pages),
        ("waste", pages.show_waste, for_pages),
        ("exactness", pages.show_exactness, for_pages),
        ("budgets", pages.show_budgets, for_pages),
        ("request", pages.show_request, for_pages),
        ("links", pages.show_links, for_pages),
        ("routes", pages.show_routes, for_pages),
        ("costs.csv", pages.send_bill_csv, for_files),
        ("waste.csv", pages.send_waste_csv, for_files),
        (API, pages.send_json, for_files),
    ):
        app.add_api_route(f"/{path}", _guard(gate, path, handler, limiter))
    app.exception_handler(HTTPException)(_explain_refusal)
    app.exception_handler(NotPriced)(_explain_waiting)
    app.exception_handler(SetupError)(_explain_failure)
    return app


def _guard(
    gate: Gate, page: str, handler: Callable[[Visit], Response], limiter: CapacityLimiter
) -> Callable[[Request], Awaitable[Response]]:
    """Return an endpoint that runs `handler` in a thread, for a viewer with a valid key or cookie.

    It answers 401 to anyone else, and 503 if too many requests are waiting for `limiter`.
    """

    async def endpoint(request: Request) -> Response:
        # Starlette reads a header as Latin-1, and a key is hashed as UTF-8.
        authorization = request.headers.get("authorization", "").encode("latin-1").decode(errors="replace")
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() == "bearer":
            viewer = await gate.admit(key.strip(), _get_address(request))
        else:
            viewer = gate.tokens.read_session(request.cookies.get(COOKIE, ""))
        if not viewer:
            raise HTTPException(401, "Send your key in the header Authorization: Bearer KEY.")
        if limiter.statistics().tasks_waiting >= MOST_WAITING:
            raise HTTPException(503, "The dashboard is busy. Try again in a moment.", {"Retry-After": "10"})
        view = View.read(page, request.query_params.multi_items())
        origin = f"{'https' if _is_https(request) else 'http'}://{request.url.netloc}"
        request.state.visit = visit = Visit(viewer, view, origin)
        explain = explain_failures(memory_advice="choose a shorter period, or add a filter")
        return await to_thread.run_sync(explain(handler), visit, limiter=limiter)

    return endpoint


def _add_sign_in(app: FastAPI, gate: Gate) -> None:
    """Add the routes that sign in by a link or a form, and the one that signs out."""

    def begin_session(request: Request, viewer: Viewer, destination: str = "./") -> Response:
        """Return a redirect to `destination` that sets the viewer's session cookie."""
        response = RedirectResponse(destination, 303)
        token = gate.tokens.make_session(viewer)
        response.set_cookie(
            COOKIE, token, SESSION_SECONDS, httponly=True, samesite="lax", secure=_is_https(request)
        )
        return response

    @app.get("/sign-in")
    async def follow_link(request: Request, key: str = "") -> Response:
        """Sign in with the key of a link, or show the form if there is no key."""
        if not key:
            return render("sign_in.html", problem=None)
        # An API key must never stand in an address, where logs and histories would keep it.
        if viewer := await gate.admit(key, _get_address(request), allows_api_key=False):
            return begin_session(request, viewer)
        return render("sign_in.html", 401, problem="This link is not valid any more. Ask for a new one.")

    @app.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        """Sign in with the form's key and go to the page that was asked for, or show the form again."""
        form = await _read_form(request)
        destination = form.get("next", [""])[0]
        if not _DASHBOARD_PAGE.fullmatch(destination):
            destination = "./"
        if viewer := await gate.admit(form.get("key", [""])[0].strip(), _get_address(request)):
            return begin_session(request, viewer, destination)
        problem = "That key is not known here. It must have 16 characters or more, and have made a request."
        return render("sign_in.html", 401, problem=problem, destination=destination)

    @app.post("/sign-out")
    async def sign_out(request: Request) -> Response:
        """End the session, delete its cookie, and redirect to the sign-in page."""
        await _read_form(request)
        gate.tokens.end_session(request.cookies.get(COOKIE, ""))
        response = RedirectResponse("./sign-in", 303)
        response.delete_cookie(COOKIE, httponly=True, samesite="lax", secure=_is_https(request))
        return response


async def _read_form(request: Request) -> dict[str, list[str]]:
    """Return a posted form's fields. Refuse one that is from another site, too long or cut short."""
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise HTTPException(403, "This form was sent from another site. Open the dashboard, and try again.")
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > FORM_LIMIT:
                raise HTTPException(413, "That is too long for a key.")
    except ClientDisconnect:
        raise HTTPException(400, "The form broke off. Send it again.") from None
    return parse_qs(body.decode(errors="replace"))


def _get_address(request: Request) -> Address:
    """Return the connection's peer, and the last address in X-Forwarded-For if there is one."""
    forwarded_for = ",".join(request.headers.getlist("x-forwarded-for")).rpartition(",")[2].strip()
    peer = request.client.host if request.client else ""
    return Address(peer, forwarded_for or None)


def _is_https(request: Request) -> bool:
    return request.headers.get("x-forwarded-proto", "").startswith("https")


def _explain_refusal(request: Request, error: HTTPException) -> Response:
    """Answer an HTTP error with its message, as JSON or a page. On a page, a 401 shows the sign-in form."""
    if error.status_code == 401 and _wants_json(request):
        return JSONResponse({"error": error.detail}, 401, {"WWW-Authenticate": "Bearer"})
    if error.status_code == 401:
        asked = View.read(request.url.path.removeprefix("/"), request.query_params.multi_items())
        response = render("sign_in.html", 401, problem=None, destination=asked)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    refusal = _say(request, error.status_code, "This can't be shown", error.detail)
    refusal.headers.update(error.headers or {})
    return refusal


def _explain_waiting(request: Request, waiting: NotPriced) -> Response:
    """Answer 503 with how much of the period is priced, or with the problem that has stopped the pricing."""
    if waiting.problem:
        return _explain_failure(request, SetupError(waiting.problem))
    message = f"{waiting.progress:.0%} of its days are done. Figures appear once the whole period is priced."
    return _say(request, 503, "This period is still being priced", message, waiting.progress)


def _explain_failure(request: Request, error: SetupError) -> Response:
    """Say that the ledger, the disk or the memory has failed. Only the operator is told the cause."""
    visit: Visit | None = getattr(request.state, "visit", None)
    cause = str(error) if visit and visit.viewer.is_operator else "Tell whoever runs the gateway."
    return _say(request, 503, "The figures can't be shown just now", cause)


def _say(request: Request, status: int, title: str, message: str, progress: float | None = None) -> Response:
    """Answer with a message in place of figures. A page with a 503 loads itself again."""
    response: Response
    if _wants_json(request):
        response = JSONResponse({"error": f"{title}. {message}" if status == 503 else message}, status)
    else:
        visit: Visit | None = getattr(request.state, "visit", None)
        values = {"viewer": visit and visit.viewer, "view": visit and visit.view, "progress": progress}
        response = render(
            "message.html", status, title=title, message=message, is_passing=status == 503, **values
        )
    if status == 503:
        response.headers["Retry-After"] = str(RETRY_SECONDS)
    return response


def _wants_json(request: Request) -> bool:
    return request.url.path.startswith("/api/")
