"""The bases under their public names, where bad arguments raise `LabgiError`."""

from labgi.data.errors import translated
from labgi_models.optics import bases

hadamard = translated()(bases.hadamard)
fourier = translated()(bases.fourier)
raster = translated()(bases.raster)
