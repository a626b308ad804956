"""What users call, and what they get back. This layer only wires the others together."""
