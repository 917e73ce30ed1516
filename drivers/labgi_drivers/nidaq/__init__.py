"""National Instruments cards, through nidaqmx."""
