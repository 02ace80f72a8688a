"""`snapstore serve`: the HTTP API, OTLP ingest, the event stream and the dashboard. Needs the server extra."""
