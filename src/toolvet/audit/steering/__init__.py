"""Find out what a misled model could make a tool do, by sending it steered inputs inside the sandbox.

A steered input is an argument that tries to become more than a value: a second command, an option, a statement, a path
that leaves the workspace, or another address. `reach` tells what each argument of an ordinary call was seen to reach,
which decides the inputs that it gets. Each module in `kinds` holds the inputs of one kind and the judge of their
effects, and `steerer` sends them. A judge reads only the trace, and never takes an echo of the input for an effect.
"""
