"""What a model is: a likelihood, the kinds of its arguments and outcome, and the registry."""
