from support.hardware import alp, arduino, closed_later, demo_camera, ni, plug_in, sketch, viky, wires  # noqa: F401
