"""`python -m s2s` is the `s2s` command."""

from s2s.cli.main import main

main()
