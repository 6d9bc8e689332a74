"""The pipeline from a history to a list of K items, and the fitted recommender that it runs on."""
