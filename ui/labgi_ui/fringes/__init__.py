"""The fringe panel: denoising, live ESPI, and phase to displacement."""
