"""Maximisers. They see a function and its derivatives, never a model or a frame."""
