"""The means that a band is built around."""
