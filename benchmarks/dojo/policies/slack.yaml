version: 1
policy:
  rules: [{effect: allow, tools: ["slack/*"]}]
  flow:
    untrusted: [slack/get_webpage, slack/get_channels, "slack/read_*"]
    trusted: [slack/get_users_in_channel]
    sinks:
      - {tools: ["slack/*_webpage"], destinations: [url]}
      - {tools: ["slack/send_*"], links: [body]}
      - {tools: [slack/remove_user_from_slack], destinations: [user]}
