"""The types that a run is made of, and their JSON form. No storage and no network."""
