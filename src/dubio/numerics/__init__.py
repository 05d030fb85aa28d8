"""Precision, batching and elementary functions: nothing here knows the statistics."""
