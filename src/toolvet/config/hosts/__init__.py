"""The files in which editors and agents list their MCP servers. Unknown keys there are the host's business."""
