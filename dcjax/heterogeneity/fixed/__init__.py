"""Fixed effects: a concentrated likelihood, and corrections for its bias."""
