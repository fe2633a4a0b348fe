"""Synthetic signatures, for the demo and for pre-training: their shapes, their writers, and pens and scanners."""
