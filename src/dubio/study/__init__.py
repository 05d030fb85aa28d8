"""Studies of coverage, power and tails, in shards."""
