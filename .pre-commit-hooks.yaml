- id: derivgen-lint
  name: derivgen lint
  description: Check derivative formulas.
  entry: derivgen lint --also-spec
  language: python
  files: (^|/)derivatives\.ya?ml$
  # The `spec` setting and `include` can name any file.
  always_run: true
  require_serial: true
  minimum_pre_commit_version: 3.2.0
  stages: [pre-commit, pre-merge-commit, pre-push, manual]

- id: derivgen-generate
  name: derivgen generate
  description: Keep the generated autograd nodes in step with their spec.
  entry: derivgen generate
  language: python
  pass_filenames: false
  # Helper files, templates, settings and edits to the output can all make it stale.
  always_run: true
  minimum_pre_commit_version: 3.2.0
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
