"""The command: a thin door into the Python API.

Modules here import the API only when they run, so that `--help` is instant.
"""
