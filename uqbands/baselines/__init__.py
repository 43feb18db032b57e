"""The classic methods that the others are compared with."""
