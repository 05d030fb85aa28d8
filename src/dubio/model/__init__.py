"""The gamma law, the model and its likelihood."""
