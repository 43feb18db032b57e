"""Reading tables of runs from files."""
