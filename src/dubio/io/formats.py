"""Which reader takes a source: by the ending of its name or, failing that, by its keys."""

import re

from dubio.errors import InputError
from dubio.io.contents import Contents
from dubio.io.files import PDG_PREFIX, File, Readable, opened
from dubio.io.table_file import read_table
from dubio.io.toml_file import read_toml
from dubio.io.workbook import is_workbook

_YAML_SUFFIXES = (".yaml", ".yml", ".json")
_TOML_KEY = re.compile(r"(?m)^[ \t]*+(?:\[\[ *+measurement *+\]\]|(?:measurement|hepdata) *+=)")
_YAML_KEY = re.compile(r"""(?m)\bdependent_variables["']? *+:|^global *+:""")


def read_contents(source: Readable) -> Contents:
    if isinstance(source, str) and source.startswith(PDG_PREFIX):
        from dubio.io.pdg_database import read_pdg

        return read_pdg(source)
    file = opened(source)
    text = "" if is_workbook(file) or file.suffix in (".csv", ".tsv") else file.text
    if file.suffix in _YAML_SUFFIXES or (file.suffix != ".toml" and _YAML_KEY.search(text)):
        return _read_yaml(file)
    return read_toml(file) if file.suffix == ".toml" or _TOML_KEY.search(text) else read_table(file)


def _read_yaml(file: File) -> Contents:
    from dubio.io.gvm_file import read_gvm
    from dubio.io.hepdata_file import read_hepdata
    from dubio.io.yaml_documents import parse_yaml

    documents = parse_yaml(file)
    keys = {key for document in documents if isinstance(document, dict) for key in document}
    if "dependent_variables" in keys:
        return read_hepdata(file, documents)
    if "global" in keys and len(documents) == 1:
        return read_gvm(file, documents[0])
    if "data_file" in keys:
        raise InputError(f'{file}: this lists the tables of a record; give one\'s "data_file"')
    raise InputError(
        f'{file}: neither a HEPData table, which has "dependent_variables", nor a file of '
        'gvm-combinations, which has "global", "data" and "syst"'
    )
