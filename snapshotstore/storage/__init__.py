"""Where runs are kept: journals, the archive and the catalog."""
