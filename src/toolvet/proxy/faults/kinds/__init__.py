"""One file for each kind of fault. The class is named as the file is, in camel case."""
