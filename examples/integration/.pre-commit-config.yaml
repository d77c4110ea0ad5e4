repos:
  - repo: DERIVGEN_GIT_URL
    rev: COMMIT
    hooks:
      - id: derivgen-lint
      - id: derivgen-generate
