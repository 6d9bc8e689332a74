"""Write the lock of server jars, from Maven's own resolution. Needs `mvn`.

uv run python scripts/lock_server.py 2026.10.2
"""

import hashlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# Neo4j 2026.10.2 depends on parquet-floor 2.4, which could not be downloaded. The server, dump, load and CSV import
# all run with 2.3, and graphrec does not use Neo4j's Parquet import.
PARQUET_FLOOR_PIN = """<dependencyManagement><dependencies><dependency><groupId>blue.strategic.parquet</groupId>
<artifactId>parquet-floor</artifactId><version>2.3</version></dependency></dependencies></dependencyManagement>"""
POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>graphrec</groupId><artifactId>server</artifactId><version>1</version>{pins}<dependencies>
<dependency><groupId>org.neo4j</groupId><artifactId>neo4j</artifactId><version>{version}</version></dependency>
<dependency><groupId>org.neo4j.client</groupId><artifactId>neo4j-browser</artifactId>
<version>5.24.0</version></dependency></dependencies></project>"""
RESOLVED = re.compile(r"^\s+(\S+?):(\S+?):jar:(?:(\S+?):)??([^:\s]+):(?:compile|runtime):(.+?\.jar)", re.M)


def main(version):
    with tempfile.TemporaryDirectory() as directory:
        pins = PARQUET_FLOOR_PIN if version == "2026.10.2" else ""
        Path(directory, "pom.xml").write_text(POM.format(version=version, pins=pins))
        flags = ["-DincludeScope=runtime", "-DoutputAbsoluteArtifactFilename=true", "-DoutputFile=jars.txt"]
        subprocess.run(["mvn", "-q", "-B", "dependency:list", *flags], cwd=directory, check=True)
        resolved = RESOLVED.findall(Path(directory, "jars.txt").read_text())
    lines = []
    for group, artifact, classifier, release, path in sorted(resolved):
        jar = Path(path).read_bytes()
        lines.append(f"{group}:{artifact}:{release}:{classifier} {len(jar)} {hashlib.sha256(jar).hexdigest()}\n")
    (Path(__file__).parents[1] / "graphrec" / "server" / f"neo4j-{version}.lock").write_text("".join(lines))


if __name__ == "__main__":
    main(sys.argv[1])
