"""The global fit, and the weighted and PDG averages."""
