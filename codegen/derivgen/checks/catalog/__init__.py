"""What each rule finds and why, for `derivgen explain` and docs/rules.md."""
