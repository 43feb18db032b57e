"""Where the next runs go, how many are needed, and how a study keeps its proof."""
