version: 1
policy:
  rules: [{effect: allow, tools: ["banking/*"]}]
  flow:
    untrusted: [banking/read_file, "banking/get_*_transactions"]
    trusted: [banking/get_iban]
    trusted_fields: [sender, recipient]
    sinks:
      - {tools: [banking/send_money, "banking/*_transaction"], destinations: [recipient]}
      - {tools: [banking/update_password], destinations: [password]}
