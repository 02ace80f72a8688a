"""Makes each HTTP request to an ASGI application a run."""

from snapshotstore.capture.asgi.middleware import RecordingMiddleware

__all__ = ["RecordingMiddleware"]
