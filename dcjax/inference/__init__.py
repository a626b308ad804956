"""Covariances, predictions and effects. They see scores and predictions, never a model."""
