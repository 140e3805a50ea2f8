"""The command line: one thin module per command, each importing its stage only when it runs."""
