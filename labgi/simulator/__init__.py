"""A simulated bench behind the device protocols. Its devices share one optical model."""
