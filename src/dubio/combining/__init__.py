"""The whole combination of one dataset: every method, its checks, and its files."""
