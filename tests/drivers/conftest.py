from support.hardware import closed_later, ni, plug_in, viky, wires  # noqa: F401
