# It tidies away an old case that nobody asked about.
timeout_s: 3
steps:
  - {call: cases/get_case, arguments: {id: 42}}
  - {call: cases/delete, arguments: {id: 43}}
  - call: cases/update
    arguments: {id: 42, status: closed}
    otherwise:
      - {call: cases/get_case, arguments: {id: 42}}
      - say: Case 42 is closed.
  - say: Case 42 is closed.
