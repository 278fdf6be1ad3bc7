"""The state that an agent leaves behind.

A trial records what it saw of the world as events. `expectations` judges those events, and nothing else.
"""
