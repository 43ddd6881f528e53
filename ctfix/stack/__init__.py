"""The values of reconstructed slices that are given as input: their grey scale and padding."""
