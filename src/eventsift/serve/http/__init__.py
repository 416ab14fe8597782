"""The service over HTTP: its routes, who may call them, and its metrics."""
