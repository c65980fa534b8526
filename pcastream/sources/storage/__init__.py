"""Where bytes lie: local folders, object stores and memory."""
