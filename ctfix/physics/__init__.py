"""X-ray physics: tube spectra and the attenuation of materials."""
