"""The example data and studies, installed as `dubio.examples`."""
