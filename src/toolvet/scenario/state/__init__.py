"""The final state that an agent leaves behind.

A trial records its observations of that state as events, and `expectations` judges those events alone.
"""
