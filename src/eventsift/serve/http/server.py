"""Starts the HTTP service."""

import gc
import os
import socket

from eventsift.errors import InputError
from eventsift.keywords import takes
from eventsift.options import ModelOrFolder, Serve
from eventsift.pipeline.model import load_model
from eventsift.progress import say
from eventsift.serve.http.limits import TOKEN_VARIABLE, Limits
from eventsift.serve.scorer import Scorer


@takes(Serve)
def serve(model: ModelOrFolder, options: Serve) -> None:
    """Answer requests until stopped."""
    host, token = options.host, options.token or os.environ.get(TOKEN_VARIABLE)
    limits = Limits(token, options.max_rows, options.max_bytes)
    limits.check(host)
    try:
        import uvicorn

        from eventsift.serve.http.app import create_app
    except ModuleNotFoundError as error:
        raise InputError(
            f"The service needs {error.name}. In a clone of eventsift, run: "
            "uv pip install '.[serve]'"
        ) from error
    scorer = Scorer(
        load_model(model, options.threads),
        options.state,
        max_leap=options.max_leap,
        history=options.history,
        events=options.events,
        threads=options.threads,
    )
    with scorer, _listen(host, options.port) as listener:
        app = create_app(scorer, limits)
        config = uvicorn.Config(
            app,
            log_level="warning",
            timeout_keep_alive=120,
            timeout_graceful_shutdown=10,
            ws="none",
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        gc.freeze()  # A full collection would walk the libraries' objects in mid-request.
        say(f"Serving on {address}, with its API at {address}/docs")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
