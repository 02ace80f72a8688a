"""Each model provider's wire format, read in one place. Pure functions that import no SDK."""
