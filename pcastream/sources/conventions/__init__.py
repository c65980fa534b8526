"""What stored arrays mean: CF fields, AnnData and imported stores. They read any container through `node.Node`."""
