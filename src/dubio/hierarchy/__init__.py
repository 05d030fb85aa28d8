"""Models that learn the size of the doubt from the data, with a frequentist twin each."""

from dubio.hierarchy import draws as draws  # importing the modules extends the verbs
