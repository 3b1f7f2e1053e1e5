"""What every package of fewbits needs: errors, files, records, checks, extras, progress, memory and processes."""

from fewbits_base import aliases

aliases.install()
