"""Runs jobs through the scheduler on a virtual clock. It needs no database."""
