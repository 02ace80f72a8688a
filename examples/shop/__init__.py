"""A shop's support chat: FastAPI, LangGraph and a database. See ../README.md."""
