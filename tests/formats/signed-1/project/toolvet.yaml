version: 1
servers:
  tracker:
    command: python
    args: ["${project}/tracker.py"]
    env: {TRACKER_TOKEN: "${TRACKER_TOKEN:-}"}
    sandbox: {hosts: [api.tracker.example]}
    services: {api.tracker.example: {reads: [POST /search]}}
policy:
  unknown_write_stops: server
  rules:
    - id: tracker-reads
      effect: allow
      tools: [tracker/list_tickets]
    - id: tracker-acts
      effect: ask
      tools: [tracker/create_ticket]
      reason: the audit saw it do more than read
    - id: tracker-questions
      effect: allow
      servers: [tracker]
      server_requests: [roots, elicitation]
    - id: tracker-sampling
      effect: ask
      servers: [tracker]
      server_requests: [sampling]
      reason: the server wants to use your model
  require_dossier: [tracker]
