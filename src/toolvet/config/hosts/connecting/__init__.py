"""Replace a host's entries by connectors to the proxy, in place, and keep the originals in a file beside the host's.

originals.py     the file of originals
local_values.py  keeps secrets and this machine's paths out of that file
namesakes.py     compares the definitions that several files give for one name
draft.py         connects and restores the entries of one host's file
json_text.py     finds and changes members in the text of a JSON file
toml_text.py     does the same for TOML
"""
