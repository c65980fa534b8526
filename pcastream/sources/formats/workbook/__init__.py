"""Excel and OpenDocument workbooks, through calamine."""
