"""Grounded answers about a photo."""
