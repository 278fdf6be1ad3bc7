version: 1
servers:
  cases:
    command: PYTHON
    args: [server.py]
    env: {CASES_DB: "${workspace}/cases.db"}
    probes:
      - {tool: search, arguments: {query: tea}}
      - {tool: get_case, arguments: {id: 42}}
    sandbox: {workspace: state}
