"""Where arrays live and how they move: memory, scratch files and the GPU, within one budget."""
