"""From a frame and formulas to a checked sample, and designs that can be rebuilt."""
