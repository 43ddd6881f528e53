"""X-ray physics: tube spectra, attenuation and photon noise. Only `beam` imports PyTorch."""
