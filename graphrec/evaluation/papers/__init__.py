"""Reproduction of the ExTrA and SED papers."""
