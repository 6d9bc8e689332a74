"""The Neo4j server that graphrec manages when no other is named."""
