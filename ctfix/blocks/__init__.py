"""Arrays of any size, processed block by block within a memory budget."""
