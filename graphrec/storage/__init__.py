"""Neo4j access: the client, the graph's schema and metadata, stored models, and the query templates."""
