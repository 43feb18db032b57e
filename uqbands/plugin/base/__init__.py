"""What a result and a validation offer, whether the response is scalar or a field."""
