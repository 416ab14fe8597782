"""The OpenAPI description of each route, with the fields of the model being served."""

from collections.abc import Iterable
from typing import Any

from eventsift.serve.http.limits import Limits
from eventsift.serve.live.identity import labels_have_keys
from eventsift.serve.scorer import MAX_KEY_LENGTH, MAX_REASONS, Scorer

Schema = dict[str, Any]

_ERRORS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "There is no token, and the request came from a web page elsewhere.",
    404: "There is no such log or side table.",
    409: "The idempotency key was used for other rows.",
    413: "The body or the batch is over its limit.",
    422: "A field cannot be used. The message names it, and nothing was changed.",
    507: "The disk is full. Nothing was changed, so send the request again.",
}
_KEY = {
    "type": "string",
    "minLength": 1,
    "maxLength": MAX_KEY_LENGTH,
    "description": "A request sent again with the same key counts once, and gets the same answer.",
}
SCORE_OPTIONS = {
    "record": {"type": "boolean", "default": True, "description": "Add the rows to the history."},
    "reasons": {
        "anyOf": [{"type": "boolean"}, {"type": "integer", "minimum": 0, "maximum": MAX_REASONS}],
        "default": False,
        "description": "How many reasons to give for each score. True is 3.",
    },
}


def _object(fields: Schema, required: Iterable[str] | None = None) -> Schema:
    names = list(fields if required is None else required)
    return {"type": "object", "properties": fields, "required": names}


def _json(schema: Schema, about: str) -> Schema:
    return {"description": about, "content": {"application/json": {"schema": schema}}}


def _cells(roles: dict[str, str]) -> Schema:
    kinds = ["string", "number", "boolean", "null"]
    return _object({name: {"type": kinds, "description": role} for name, role in roles.items()})


def _operation(row: Schema, answer: Schema, limits: Limits, options: Schema) -> Schema:
    rows = {"type": "array", "items": row, "maxItems": limits.max_rows}
    body = _object({"rows": rows, **options, "idempotency_key": _KEY}, ["rows"])
    about = f"At most {limits.max_rows:,} rows and {limits.max_bytes:,} bytes."
    problem = _object({"detail": {"type": "string"}})
    return {
        "parameters": [{"name": "Idempotency-Key", "in": "header", "schema": _KEY}],
        "requestBody": _json(body | {"additionalProperties": False}, about) | {"required": True},
        "responses": {
            "200": _json(answer, "Done, and safely on disk if it was to be recorded."),
            **{str(status): _json(problem, about) for status, about in _ERRORS.items()},
        },
    }


def operations(scorer: Scorer, limits: Limits) -> dict[str, Schema]:
    layout, live = scorer.model.layout, scorer.live
    roles = {where: {c.name: c.role for c in r.own} for where, r in live.readers.items()}
    named_by: dict[str, Any] = roles["rows"]
    if labels_have_keys(layout):
        named_by = {key: named_by[key] for key in layout.keys}
    scored: Schema = {name: {} for name in scorer.responses.keys.values()} | {
        "score": {"type": "number"},
        scorer.responses.last: {"type": "integer"},
    }
    tables = [
        _cells(dict.fromkeys(side.fields, f"of the table {name}"))
        for name, side in live.sides.tables.items()
    ]

    logs = [_cells(dict(roles[name])) for name in layout.logs] or [_cells({})]

    def counting(row: Schema, *names: str) -> Schema:
        return _operation(row, _object({n: {"type": "integer"} for n in names}), limits, {})

    answer = _object({"rows": {"type": "array", "items": _object(scored)}})
    label = {layout.label or "": "label"}
    return {
        "score": _operation(_cells(dict(roles["rows"])), answer, limits, SCORE_OPTIONS),
        "events": counting(logs[0] if len(logs) == 1 else {"anyOf": logs}, "new", "held", "late"),
        "labels": counting(_cells(named_by | label), "applied", "waiting"),
        "tables": counting({"anyOf": tables} if tables else _cells({}), "updated"),
    }
