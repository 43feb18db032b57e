"""The inputs' shares of an output's variance, with intervals that allow for the surrogate's error."""
