"""`python -m labgi`."""

from labgi.cli.main import main

if __name__ == "__main__":
    main()
