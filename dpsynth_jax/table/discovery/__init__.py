"""Learning what a schema omits. Rows are only counted here; the counts go to a `Curator`."""
