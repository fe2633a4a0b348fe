"""Cutting of the signatures out of a ruled collection sheet. `page.cut_page` lists the steps in order.

Lengths are in millimetres of an image that is assumed to have the area of A4, because photographs have no
resolution. `px_per_mm` converts them, and `threshold` is always the lightest grey level that counts as ink.
"""
