"""Image input and output: decoding files to scans, and drawing thumbnails and image grids."""
