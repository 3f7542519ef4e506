"""Puts SQL to Google's own analyzer and evaluator, and prints each fault.

Standard input is {"statements": [SQL], "values": [[QUERY, TEXT]]}. A statement sees the tables that earlier ones
created. A query gives one text, or NULL, which must be as expected.
"""

import json
import os
import re
import sys
from pathlib import Path

from wasmtime import Module
from zetasql.api import CatalogBuilder, Parser, TableBuilder
from zetasql.core.local_service import ZetaSqlLocalService
from zetasql.types import (
    AnalyzerOptions,
    LanguageFeature,
    LanguageOptions,
    ProductMode,
    TypeKind,
    ZetaSQLBuiltinFunctionOptions,
)

# Left on, these make the analyzer laxer than BigQuery.
NOT_IN_BIGQUERY = ("TIMESTAMP_NANOS", "TIMESTAMP_PICOS", "JSON_TYPE_COMPARISON")


def compile_once(engine, path, from_file=Module.from_file):
    """Compiling the analyzer takes half a minute, so the result is kept with this environment."""
    compiled = Path(sys.prefix) / "zetasql.compiled"
    if not compiled.exists():
        partial = compiled.with_suffix(f".{os.getpid()}")
        partial.write_bytes(from_file(engine, path).serialize())
        partial.replace(compiled)
    return Module.deserialize_file(engine, str(compiled))


Module.from_file = compile_once
language = LanguageOptions.maximum_features()
language.product_mode, language.reserved_keywords = ProductMode.PRODUCT_EXTERNAL, ["QUALIFY"]
language.enabled_language_features = [
    feature
    for feature in language.enabled_language_features
    if not any(word in LanguageFeature(feature).name for word in NOT_IN_BIGQUERY)
] + [LanguageFeature.FEATURE_ALTER_COLUMN_SET_DATA_TYPE]
options = AnalyzerOptions(language_options=language, default_timezone="UTC")
service = ZetaSqlLocalService.get_instance()
tables = {}


def catalog(sql):
    builder = CatalogBuilder("catalog").with_builtin_functions(ZetaSQLBuiltinFunctionOptions(language_options=language))
    for name, columns in tables.items():
        if f"`{name}`" in sql or (name.startswith("_ab_") and name in sql):
            table = TableBuilder(name)
            for column, kind in columns:
                table.add_column(column, kind)
            builder.add_table(table.build())
    return builder.build()


def analyze(sql):
    Parser(language).parse_script(sql)
    if sql.startswith("BEGIN\nDECLARE"):
        return  # The analyzer takes one statement at a time.
    # In BigQuery, a table with no alias is a range variable, which hides any column of the same name.
    sql = re.sub(r"\b(FROM|JOIN|UPDATE) (`[^`]+`\.`[^`]+`\.(`[^`*]+`))(?! AS )", r"\1 \2 AS \3", sql)
    # This catalog is flat, and what BigQuery supplies at run time becomes a value of the same type.
    sql = re.sub(r"@@[\w.]+", "CAST(NULL AS INT64)", sql.replace("`.`", "."))
    sql = re.sub(r"@\w+", "CAST(NULL AS STRING)", sql)
    if wildcard := re.search(r"`([^`]+)\*`", sql):
        tables[f"{wildcard[1]}*"] = tables[wildcard[1]]
    statement = service.analyze(sql_statement=sql, options=options, simple_catalog=catalog(sql)).resolved_statement
    if created := re.match(r"CREATE (?:OR REPLACE |TEMP )?TABLE (?:IF NOT EXISTS )?`?([^` ]+)", sql):
        tables[created[1]] = [(it.name, TypeKind(it.type.type_kind)) for it in statement.column_definition_list]


def evaluate(sql):
    reply = service.evaluate_query(sql=sql, options=options, simple_catalog=catalog(sql))
    return reply.content.table_data.row[0].cell[0].string_value


def main():
    cases, faults = json.load(sys.stdin), []
    for sql in cases["statements"]:
        try:
            analyze(sql)
        except Exception as error:
            faults.append(f"{error}\n{sql}")
    for sql, expected in cases["values"]:
        try:
            found = evaluate(sql)
        except Exception as error:
            found = error
        if found != expected:
            faults.append(f"{sql} gave {found!r}, not {expected!r}")
    print(json.dumps(faults))


main()
