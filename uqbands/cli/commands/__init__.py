"""The commands and their options. They reach their work through `uqbands.cli`, which loads it on first use."""
