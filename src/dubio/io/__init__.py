"""Readers, and the safe writing of files."""
