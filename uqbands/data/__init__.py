"""The user's tables, and the checked description of their runs."""
