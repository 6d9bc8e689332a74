"""In-memory interactions, ids and timestamps; train/test splits; synthetic data."""
