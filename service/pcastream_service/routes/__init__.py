"""The routes. Each parses its request, calls the library and shapes the answer."""
