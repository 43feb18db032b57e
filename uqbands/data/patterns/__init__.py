"""Designs that are not random samples, recognised from their inputs alone."""
