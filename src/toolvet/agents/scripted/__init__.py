"""An agent that follows a script. With it a scenario, a policy or a pipeline is tested without any model."""
