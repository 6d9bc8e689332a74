"""Regenerate the committed queries in cypher/, after a change to a template or a method.

uv run python scripts/render_queries.py
"""

from pathlib import Path

from graphrec.storage.queries import write_app_queries
from graphrec.storage.schema import Schema

output_directory = Path(__file__).parents[1] / "cypher"
for path in output_directory.rglob("*.cypher"):
    path.unlink()
write_app_queries(Schema(), output_directory, all_variants=False)
