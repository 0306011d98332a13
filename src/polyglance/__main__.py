"""`python -m polyglance`, which is also how `accelerate launch -m polyglance` starts the command."""

from polyglance.cli.app import main

main()
