"""A band against runs that it did not see."""
