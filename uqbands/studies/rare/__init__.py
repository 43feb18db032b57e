"""Rare failures: a sampler for them, and a study that places its runs by active learning and checks its own answer.

Throughout, `x` is a point in the inputs' own units and `u` a point of standard normal space. A performance function is
zero or more where the system fails, which is the opposite of the usual sign of a limit-state function.
"""
