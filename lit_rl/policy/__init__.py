"""A trained policy and its export. Nothing here imports Lightning."""
