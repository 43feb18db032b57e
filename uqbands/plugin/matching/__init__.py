"""Matching measurements: what users give, and what they get back."""
