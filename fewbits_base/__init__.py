"""What every package of fewbits needs: errors, files, records, checks, progress, limits, processes and readers."""

from fewbits_base import aliases

aliases.install()
