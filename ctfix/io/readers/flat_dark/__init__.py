"""Finding and loading flat fields and dark fields that no standard or vendor locates."""
