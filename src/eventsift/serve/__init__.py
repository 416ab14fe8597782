"""Scores live traffic with the numbers of `predict`. Only `serve` needs the extra of that name."""

from eventsift.serve.http.server import serve
from eventsift.serve.scorer import Scorer
from eventsift.serve.storage.exporting import export
from eventsift.serve.storage.journal import StoreError

__all__ = ["Scorer", "StoreError", "export", "serve"]
