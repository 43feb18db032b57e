"""From what the user asks of a band to the ranks of the scores that keep it. Nothing here knows of the models."""
