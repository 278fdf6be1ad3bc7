"""What happened in a trial of an agent."""
