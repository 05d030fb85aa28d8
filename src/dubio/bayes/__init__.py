"""The posterior, by quadrature."""
