"""Read the files in which hosts (editors and agents) list their MCP servers. Unknown keys are ignored."""
