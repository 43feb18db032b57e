"""Matching: the inputs that reproduce measurements, in a region that is calibrated on held-out runs."""
