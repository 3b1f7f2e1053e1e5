"""What every package of fewbits needs: errors, files, records, checks, extras, progress, memory and processes."""
