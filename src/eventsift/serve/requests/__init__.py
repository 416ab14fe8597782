"""Reads a request into typed columns, and joins the side tables to it."""
