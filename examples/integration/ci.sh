set -e
derivgen lint --strict
derivgen generate --check
