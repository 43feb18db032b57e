"""Rare failures: a sampler for them, and a study that spends its runs on finding and checking them."""
