"""Running the user's own program: a folder for each run, and workers that lose none."""
