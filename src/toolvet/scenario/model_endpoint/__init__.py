"""The endpoint through which an agent reaches its model in a trial. It observes, records, replays and disturbs."""
