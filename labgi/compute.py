"""Where torch computes."""

from labgi.errors import translated
from labgi_models.hardware import find_device

torch_device = translated()(find_device)
