"""Options that name columns, or that give a value for each row or column."""
