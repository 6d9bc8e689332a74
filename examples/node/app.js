// node app.js USER [ITEM]: print a user's top ten, after recording ITEM if it is given.
// Set NEO4J_URI and NEO4J_PASSWORD first; `graphrec db status --show-password` prints them.
import { readFileSync } from "node:fs";
import neo4j from "neo4j-driver";

const readQuery = (name) => readFileSync(new URL(`../../cypher/${name}.cypher`, import.meta.url), "utf8");
const { NEO4J_URI, NEO4J_USERNAME = "neo4j", NEO4J_PASSWORD, NEO4J_DATABASE: database } = process.env;
const [user, item] = process.argv.slice(2);

const driver = neo4j.driver(NEO4J_URI, neo4j.auth.basic(NEO4J_USERNAME, NEO4J_PASSWORD), { telemetryDisabled: true });
try {
  if (item) await driver.executeQuery(readQuery("write/record"), { user, item }, { database });
  const { records } = await driver.executeQuery(readQuery("serve/recommend"), { user, k: 10 }, { database, routing: "READ" });
  console.log(JSON.stringify(records.map((record) => record.toObject()), null, 2));
} finally {
  await driver.close();
}
