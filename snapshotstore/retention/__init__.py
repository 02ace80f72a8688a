"""Deadlines, holds and erasure, and keeping the catalog true to the archive."""
