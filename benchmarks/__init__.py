"""Measurements of uqbands against its peers and its papers. Run each from the project's root with `python -m`."""
