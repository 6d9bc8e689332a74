#!/usr/bin/env bash
# curl.sh USER: a user's top ten through Neo4j's Query API. Needs curl and jq.
# Set NEO4J_HTTP and NEO4J_PASSWORD first; `graphrec db status --show-password` prints them.
set -euo pipefail

jq -n --rawfile statement "$(dirname "$0")/../cypher/serve/recommend.cypher" --arg user "$1" \
  '{statement: $statement, parameters: {user: $user, k: 10}, accessMode: "READ"}' |
  # The password goes through a pipe, which keeps it out of the process list.
  curl --silent --show-error --header 'Content-Type: application/json' --data-binary @- \
    --config <(echo "user = \"${NEO4J_USERNAME:-neo4j}:$NEO4J_PASSWORD\"") \
    "$NEO4J_HTTP/db/${NEO4J_DATABASE:-neo4j}/query/v2" |
  # A failed statement can still return HTTP 202.
  jq 'if .errors then error(.errors[0].message) else [.data.values[] | {item: .[0], title: .[1], score: .[2], source: .[3]}] end'
