from pathlib import Path

import yaml

from derivgen.ops.records import FOLDER, all_records


def test_parsing_record_by_record_gives_what_the_whole_files_hold():
    expected = {
        other: fields
        for path in sorted(Path(FOLDER).glob("[!_]*.yaml"))
        for name, fields in yaml.load(path.read_bytes(), yaml.CBaseLoader).items()
        for other in (name, *fields.get("also", ()))
    }
    assert {name: item.fields for name, item in all_records().items()} == expected


def test_the_traits_that_are_read_without_yaml_are_the_same():
    for record in all_records().values():
        assert record.traits.keys() == record.fields.keys()
        for name in ("kind", "linear", "constant", "gives", "view"):
            assert record.traits.get(name) == record.fields.get(name)
        for name in ("unless", "shape_only", "writes"):
            assert list(getattr(record, name)) == record.fields.get(name, [])
