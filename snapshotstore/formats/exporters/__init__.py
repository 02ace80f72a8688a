"""One module for each format that runs can be written in. `formats.exporting` chooses among them."""
