"""Markov chains and distributions for NumPyro, on the likelihoods of the layers below."""
