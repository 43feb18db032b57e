"""What a band says of failures, quantiles and the next runs."""
