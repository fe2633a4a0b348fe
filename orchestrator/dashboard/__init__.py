"""The Runs page, which Paraph adds to Flower at /runs."""
