"""GenICam cameras, through harvesters and the camera maker's GenTL producer."""
