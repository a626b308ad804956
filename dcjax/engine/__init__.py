"""Sums of a function and its derivatives over blocks of data, in float64, on all cores."""
