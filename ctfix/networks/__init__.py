"""What the learned methods share: networks, one training loop, weight files."""
