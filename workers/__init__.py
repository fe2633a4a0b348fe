"""The science as pure array functions, and the thin steps and tasks that call it."""
