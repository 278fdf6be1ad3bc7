"""Four ways to see what a server did, all from outside its sandbox. Each sees something that the others miss."""
