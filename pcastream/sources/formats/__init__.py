"""One module or folder for each entry of `sources.registry.FORMATS`."""
