"""Rounding and tables."""
