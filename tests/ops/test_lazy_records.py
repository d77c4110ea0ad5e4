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
