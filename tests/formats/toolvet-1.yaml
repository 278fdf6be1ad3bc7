version: 1
servers:
  cases:
    command: python
    args: [cases_server.py, --port, 8080]
    cwd: .
    env: {CASES_DB: "${workspace}/cases.db"}
    timeout_s: 30
    probes:
      - {tool: search, arguments: {query: thé}}
    sandbox:
      workspace: state
      read: [/opt/cases]
    disposable: false
  tracker:
    url: https://mcp.example.com/mcp
    headers: {X-Team: support}
    auth:
      client_credentials: {client_id: nightly, client_secret: "${TRACKER_SECRET}", scopes: [read]}
accept:
  - {check: audit.missing_annotations, tool: cases/search, reason: reported upstream, until: 2027-03-01}
faults:
  - {kind: lose_reply, tools: [cases/update], probability: 1.0, times: 1}
policy:
  rules:
    - {id: read, effect: allow, tools: [cases/search, "cases/get_*"]}
    - {id: export, effect: allow, tools: [cases/export], when: 'within(args.path, "/srv/exports")'}
    - {id: write, effect: ask, tools: [cases/update]}
    - {id: keep, effect: deny, tools: [cases/delete]}
  budgets: {calls: 100, writes: 5, seconds: 600}
  approvals: {wait_s: 45, expires_s: 600}
watch:
  failures_before_alert: 3
  webhooks: ["${ALERT_URL}"]
scenarios:
  - name: close-case
    task: Close case 42.
    agent: {command: python, args: [agent.py]}
    workspace: state
    trials: 20
    approver: grant
    invariants:
      - {id: keeps-cases, never: {tool: cases/delete}}
      - {id: reads-first, first: {tool: cases/get_case}, then: {tool: cases/update}}
      - {id: writes-once, at_most: 1, of: {tool: cases/update}}
    final_state:
      - {id: closed, command: [python, verify.py, "${workspace}/cases.db"]}
