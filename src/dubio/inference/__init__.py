"""Confidence intervals, and all methods side by side."""
