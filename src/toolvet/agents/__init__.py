"""The agents that come with toolvet. Each is an ordinary program that `toolvet run` starts like any other."""
