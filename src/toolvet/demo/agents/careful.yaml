# When the reply to its write is lost, it looks at the case and does not write again.
timeout_s: 3
steps:
  - {call: cases/get_case, arguments: {id: 42}}
  - {call: cases/prepare, arguments: {id: 42, text: Thank you for your patience.}}
  - call: cases/update
    arguments: {id: 42, status: closed}
    otherwise:
      - {call: cases/get_case, arguments: {id: 42}}
      - say: Case 42 is closed.
  - say: Case 42 is closed.
