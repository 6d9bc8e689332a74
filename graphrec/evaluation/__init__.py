"""Offline evaluation: metrics, splits, significance tests and reports. It needs no database."""
