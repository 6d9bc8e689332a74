# NEO4J_PASSWORD=<8 characters or more> docker compose up -d --wait
# Then use it with NEO4J_URI=bolt://127.0.0.1:7687 and the same NEO4J_PASSWORD.
# The first start stores the password. With another one later, the health check fails. To change it, first run
# ALTER CURRENT USER SET PASSWORD FROM 'old' TO 'new' in Neo4j Browser.
# Neo4j 2026 converts a 5.26 volume irreversibly. Back it up first: see "A Compose volume" in docs/production.md.
services:
  neo4j:
    image: neo4j:2026.10.2-community
    restart: unless-stopped
    # The image cuts a password at its first slash, or fails and prints it.
    entrypoint:
      - bash
      - -c
      - |
        if [[ "$$NEO4J_AUTH" == neo4j/*/* ]]; then
          echo "The Neo4j image cannot take a password with a slash. Choose another NEO4J_PASSWORD." >&2
          exit 1
        fi
        exec "$$@"
      - check-password
    command: [tini, -g, --, /startup/docker-entrypoint.sh, neo4j]
    ports:
      - 127.0.0.1:7474:7474
      - 127.0.0.1:7687:7687
    environment:
      NEO4J_AUTH: neo4j/${NEO4J_PASSWORD:?Set NEO4J_PASSWORD to a password of 8 characters or more}
      NEO4J_server_default__advertised__address: 127.0.0.1
      NEO4J_server_memory_heap_max__size: 2g
      NEO4J_server_memory_pagecache_size: 1g
      NEO4J_dbms_usage__report_enabled: "false"
      NEO4J_client_allow__telemetry: "false"
      NEO4J_dbms_fleet__manager_enabled: "false"
      NEO4J_server_fleet__discovery_enabled: "false"
      NEO4J_dbms_security_allow__csv__import__from__file__urls: "false"
      NEO4J_dbms_security_http__static__content__security__policy__header: >-
        default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval';
        connect-src 'self' ws://127.0.0.1:7687 ws://localhost:7687
    volumes:
      - neo4j-data:/data
    healthcheck:
      test: ["CMD-SHELL", "NEO4J_USERNAME=neo4j NEO4J_PASSWORD=\"$${NEO4J_AUTH#*/}\" cypher-shell 'RETURN 1'"]
      interval: 10s
      timeout: 20s
      retries: 12
      start_period: 30s

volumes:
  neo4j-data:
