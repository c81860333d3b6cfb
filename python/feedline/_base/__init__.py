"""What every other part uses: errors, values, paths and text for people."""
