"""Output formats. Each is a `Sink`, which takes a volume slab by slab."""
