"""The engine that uses TIGRE's projectors, with our own weights and filter."""
