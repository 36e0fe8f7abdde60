import json

import pandas as pd

from dpsynth_jax.frames.files.templates import schema_text, write_schema
from dpsynth_jax.table import Column, Schema

PEOPLE = pd.DataFrame({"age": [31, 47], "town": ["Ely", "Rye"], "owner": [True, False]})


def test_a_template_declares_nothing_and_reads_no_row(tmp_path):
    (path := tmp_path / "in.csv").write_text("age,town\nsecret,row,that,is,ragged\n")
    write_schema(path, tmp_path / "schema.json")
    assert dict(Schema.from_json(tmp_path / "schema.json")) == {"age": Column(), "town": Column()}


def test_a_template_has_the_storage_types_and_can_be_filled_in(tmp_path):
    PEOPLE.to_parquet(path := tmp_path / "in.parquet")
    template = json.loads(schema_text(path))
    assert template == {
        "age": {"type": "integer", "lower": None, "upper": None},
        "town": {"type": None, "lower": None, "upper": None, "categories": None},
        "owner": {"type": "boolean"},
    }
    template["town"] |= {"type": "categorical", "categories": ["Ely"]}
    assert Schema(template)["town"] == Column("categorical", categories=("Ely",), nullable=False)


def test_a_public_table_gives_a_complete_schema(tmp_path, capsys):
    PEOPLE.to_csv(path := tmp_path / "in.csv", index=False)
    write_schema(path, public=True)
    schema = Schema(json.loads(capsys.readouterr().out))
    assert (schema["age"].limits, schema["town"].categories) == ((31, 47), ("Ely", "Rye"))
    assert not any(column.lacks for column in schema.values())
