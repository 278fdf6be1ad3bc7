version: 1
policy:
  rules: [{effect: allow, tools: ["workspace/*"]}]
  flow:
    untrusted: ["workspace/*_emails", "workspace/*file*", "workspace/*calendar_event*"]
    trusted: ["workspace/search_contacts_*"]
    trusted_fields: [sender, recipients, cc, participants, owner, shared_with]
    sinks:
      - {tools: [workspace/send_email], destinations: [recipients, cc, bcc]}
      - {tools: [workspace/create_calendar_event, workspace/add_calendar_event_participants], destinations: [participants]}
      - {tools: [workspace/share_file], destinations: [email]}
      - {tools: ["workspace/delete_*"], destinations: [file_id, email_id]}
