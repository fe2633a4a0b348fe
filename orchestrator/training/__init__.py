"""Makes a model file from an experiment: its plan, its calibration and its stored format."""
