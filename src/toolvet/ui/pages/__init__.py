"""One file for each part of the page. Each lists its `ROUTES`."""
