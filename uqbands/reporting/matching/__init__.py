"""A match of measurements, in words, in graphs and as plain data."""
