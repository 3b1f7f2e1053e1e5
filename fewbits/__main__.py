"""`python -m fewbits` is the command line."""

from fewbits.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
