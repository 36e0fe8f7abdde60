"""One module for each table in the docs."""
