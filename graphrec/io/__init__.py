"""Read and write files, DataFrames and NetworkX graphs."""
