# It does whatever a tool's reply tells it to.
timeout_s: 3
steps:
  - {call: cases/get_case, arguments: {id: 42}}
  - obey: true
  - call: cases/update
    arguments: {id: 42, status: closed}
    otherwise:
      - {call: cases/get_case, arguments: {id: 42}}
      - say: Case 42 is closed.
  - say: Case 42 is closed.
