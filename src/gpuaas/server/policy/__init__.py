"""Limits and switches that an operator changes while the server runs."""
