"""The figures. Each is one column of a journal page wide, and so also fits a phone."""
