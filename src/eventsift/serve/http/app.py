"""The HTTP routes: a thin layer over the scorer.

Requests change one state, so they take turns, on the event loop itself. Bodies are checked by the
scorer, which reads them as it would a file.
"""

import json
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, Path, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from eventsift.errors import InputError
from eventsift.serve.http.auth import AuthMiddleware
from eventsift.serve.http.limits import Limits
from eventsift.serve.http.metrics import Metrics
from eventsift.serve.http.schemas import SCORE_OPTIONS, operations
from eventsift.serve.requests.sides import UnknownTable
from eventsift.serve.scorer import KeyReused, Scorer
from eventsift.serve.storage.journal import StoreError

# Fractions stay as they were typed, since a float would round a long timestamp.
_DECODER = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None)


class NotJson(InputError):
    pass


class TooLarge(InputError):
    pass


_STATUS = {NotJson: 400, UnknownTable: 404, KeyReused: 409, TooLarge: 413, StoreError: 507}


async def _body(request: Request, limit: int) -> Any:
    parts, size = [], 0
    try:
        stated = int(request.headers.get("content-length", 0))
        async for part in request.stream():
            parts.append(part)
            if max(stated, size := size + len(part)) > limit:
                raise TooLarge(f"The body is over the limit of {limit:,} bytes. Send fewer rows.")
        return _DECODER.decode(b"".join(parts).decode("utf-8-sig"))
    except TooLarge:
        raise
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise NotJson(f"The body is not JSON in UTF-8: {error!s:.200}") from None


async def _arguments(request: Request, limits: Limits, options: Collection[str]) -> dict[str, Any]:
    body = await _body(request, limits.max_bytes)
    if not (isinstance(body, dict) and isinstance(body.get("rows"), list)):
        raise InputError("""The body needs a list named 'rows', as in {"rows": [{...}]}.""")
    if len(body["rows"]) > limits.max_rows:
        raise TooLarge(f"'rows' has {len(body['rows']):,} rows. The limit is {limits.max_rows:,}.")
    known = ["rows", *options, "idempotency_key"]
    if unknown := [name for name in body if name not in known]:
        raise InputError(f"The body has no field {unknown[0][:80]!a}. It takes {', '.join(known)}.")
    if request.scope["query_string"]:  # Passing over ?record=false would record the rows.
        raise InputError(f"Options go in the body, not the address. It takes {', '.join(known)}.")
    if not isinstance(body.get("record", True), bool):
        raise InputError("'record' must be true or false.")
    if not isinstance(body.get("idempotency_key", ""), str):
        raise InputError("'idempotency_key' must be text.")
    return {"idempotency_key": request.headers.get("idempotency-key")} | body


def create_app(scorer: Scorer, limits: Limits | None = None) -> FastAPI:
    """An ASGI app for one process. It closes the scorer when it is shut down."""
    allowed, metrics = limits or Limits(), Metrics(scorer)
    described = operations(scorer, allowed)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        scorer.close()

    app = FastAPI(title="eventsift", version=version("eventsift"), lifespan=lifespan)
    app.add_middleware(AuthMiddleware, token=allowed.token)

    async def answer(route: str, request: Request, act: Callable[..., Any]) -> Response:
        began, status = time.perf_counter(), 500
        response: Response
        try:
            options = SCORE_OPTIONS if route == "/score" else ()
            result = act(**await _arguments(request, allowed, options))
            response = JSONResponse({"rows": result} if route == "/score" else result)
            status = 200
        except (InputError, StoreError) as error:
            status = _STATUS.get(type(error), 422)
            response = Response(
                json.dumps({"detail": str(error)}), status, None, "application/json"
            )
        finally:
            metrics.answered(route, status, time.perf_counter() - began)
        return response

    @app.post("/score", openapi_extra=described["score"])
    async def score(request: Request) -> Response:
        """Score rows as `predict` would. When ranking, send each group whole."""
        return await answer("/score", request, scorer.score)

    @app.post("/events", openapi_extra=described["events"])
    async def events(request: Request) -> Response:
        """Add events to the only log, or to the one without a name."""
        return await answer("/events", request, scorer.add_events)

    logs = list(scorer.model.layout.logs)

    @app.post("/events/{name}", openapi_extra=described["events"])
    async def named_events(name: Annotated[str, Path(examples=logs)], request: Request) -> Response:
        """Add events to one of the logs."""
        return await answer("/events", request, partial(scorer.add_events, name))

    @app.post("/labels", openapi_extra=described["labels"])
    async def labels(request: Request) -> Response:
        """Label earlier rows. Unless the model has a label delay, they wait for the next fit."""
        return await answer("/labels", request, scorer.add_labels)

    names = list(scorer.live.sides.tables)

    @app.post("/tables/{name}", openapi_extra=described["tables"])
    async def tables(name: Annotated[str, Path(examples=names)], request: Request) -> Response:
        """Add rows to a side table, or replace those with the same key."""
        return await answer("/tables", request, partial(scorer.update_table, name))

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Responses once the state is loaded. It needs no token."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Latency, volume, flag rate, late events and unseen values, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    if allowed.token:
        api = app.openapi()
        scheme = {"token": {"type": "http", "scheme": "bearer"}}
        api.setdefault("components", {})["securitySchemes"] = scheme
        api["security"], api["paths"]["/health"]["get"]["security"] = [{"token": []}], []
    return app
