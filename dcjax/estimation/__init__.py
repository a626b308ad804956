"""From a model and a sample to a checked optimum."""
