"""Every rule that any stage reports. Waivers and settings hold these names, so they last."""

from derivgen.checks.catalog import meaning, names, numerics, structure, tool
from derivgen.checks.rule import Rule

__all__ = ["GROUPS", "RULES", "Rule"]

GROUPS: dict[str, tuple[Rule, ...]] = {
    "Structure": structure.RULES,
    "Names and types": names.RULES,
    "Meaning": meaning.RULES,
    "Numerical checks": numerics.RULES,
    "Commands": tool.RULES,
}
RULES: dict[str, Rule] = {
    rule.name: rule for group in GROUPS.values() for rule in group
}
