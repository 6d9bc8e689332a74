"""Scorers, and the engines that compute their top-k lists on in-memory matrices."""
