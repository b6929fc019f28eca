"""What a routing trace says of an expert cache, and of the experts that a wide pass needs."""
