"""Find secrets and decoys in data. Masking, the policy, audits and trials all search with this code.

encodings.py    finds known values, however they were encoded
token_forms.py  recognizes tokens that nobody configured, by their issuers' forms
finder.py       combines the two, for masking and for the policy
"""
