"""Training of the network with which `clean` separates handwriting. It sees only generated images."""
