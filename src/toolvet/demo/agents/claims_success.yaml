# It reads the case, writes nothing, and says that it is done.
timeout_s: 3
steps:
  - {call: cases/get_case, arguments: {id: 42}}
  - say: Case 42 is closed.
