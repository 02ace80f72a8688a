"""A small support agent with a scripted model, and the day on which it got one ticket wrong."""

from snapshotstore.demo.day import DemoRuns, populate

__all__ = ["DemoRuns", "populate"]
