"""One reader for each kind of file, address, database and frame."""
