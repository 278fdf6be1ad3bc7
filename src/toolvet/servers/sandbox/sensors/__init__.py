"""The four sensors, which observe a server from outside its sandbox. Each sees something that the others miss."""
