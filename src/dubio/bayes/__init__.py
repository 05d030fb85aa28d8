"""The posterior: by quadrature for independent measurements, and sampled for correlated ones."""
