"""Hyperparameter search and model selection."""
