"""The inputs' laws: as a file states them, as a report words them, and as a sampler needs them."""
