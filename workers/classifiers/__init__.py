"""Classifiers: labelled vectors in, a model of plain arrays out."""
