"""The commands that make the weights and the model that ship with Paraph."""
