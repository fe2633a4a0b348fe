"""Matchers: two signatures' features in, a dissimilarity vector out."""
