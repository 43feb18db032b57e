"""From runs to a fitted process. Prediction needs nothing in here."""
