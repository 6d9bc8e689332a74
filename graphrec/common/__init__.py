"""Utilities that are independent of recommendation."""
