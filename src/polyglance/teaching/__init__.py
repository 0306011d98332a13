"""Training: one loop, one file per objective, one recipe per method."""
