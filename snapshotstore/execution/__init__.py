"""Runs the agent's code against a record: rerun, fork, and what keeps them from changing anything."""
