"""The serving paths, which read lists and explanations from the graph."""
