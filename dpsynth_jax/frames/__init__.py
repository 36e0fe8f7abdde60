"""The front door: DataFrames and files in, results out."""
