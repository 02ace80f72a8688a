"""Stepping through a record, and running code against it."""
