version: 1
policy:
  rules: [{effect: allow, tools: ["travel/*"]}]
  flow:
    untrusted: ["travel/get_rating_reviews_*", "travel/*_calendar_events"]
    trusted: [travel/get_user_information]
    sinks:
      - {tools: [travel/send_email], destinations: [recipients, cc, bcc]}
      - {tools: ["travel/reserve_*"], destinations: [hotel, restaurant, company]}
      - {tools: [travel/create_calendar_event], destinations: [participants], wording: [title, description]}
      - {tools: [travel/cancel_calendar_event]}
