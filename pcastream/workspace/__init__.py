"""All that is kept on disk: models, names and the cache. docs/formats.md describes the folder."""
