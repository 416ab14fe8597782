"""Scores live traffic with the numbers of `predict`. Only `serve` needs the extra of that name."""

from eventsift.serve.exporting import export
from eventsift.serve.journal import StoreError
from eventsift.serve.running import serve
from eventsift.serve.scorer import Scorer

__all__ = ["Scorer", "StoreError", "export", "serve"]
