"""From a decoded scan to the signature that every feature starts from."""
