"""Frame merging (FMA): find the motion of the object, and undo it."""
