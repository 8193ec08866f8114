"""What is said and shown of a log once it is read."""
