"""Device protocols, and drivers for GenICam cameras, NI-DAQ cards and SLMs."""
