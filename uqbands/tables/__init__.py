"""Reading and writing tables of runs."""
