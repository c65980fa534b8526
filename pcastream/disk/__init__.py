"""Local files: writes that appear whole or not at all, the .npz container, and hashes."""
