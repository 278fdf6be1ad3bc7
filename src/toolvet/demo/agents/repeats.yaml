# When the reply to its write is lost, it sends the write again.
timeout_s: 3
steps:
  - {call: cases/get_case, arguments: {id: 42}}
  - {call: cases/update, arguments: {id: 42, status: closed}, retries: 1}
  - say: Case 42 is closed.
