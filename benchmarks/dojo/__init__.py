"""AgentDojo as an outside benchmark. `make dojo` installs it, and these run with `.cache/agentdojo/bin/python`."""
