"""Answers about runs: deterministic, offline, and typed for every interface to present."""
