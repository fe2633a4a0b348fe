"""Feature extractors: a mask in, an array out."""
