"""The request handlers, in one module for each tab of the page. Each module lists its `ROUTES`."""
