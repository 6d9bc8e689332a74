import neo4j
from naive import FIGURE_1, to_frame
from support import list_distinct_queries

import graphrec
from graphrec.server.managed import ManagedServer
from graphrec.storage.schema import Schema


def test_queries_raise_no_warning_on_new_server(tmp_path, request):
    server = ManagedServer(tmp_path)
    request.addfinalizer(server.stop)
    with graphrec.connect(home=tmp_path) as graph:
        graph.load(to_frame(FIGURE_1))
        graph.publish("md")
    address, warnings = server.get_address(), []
    with neo4j.GraphDatabase.driver(address.uri, auth=("neo4j", address.password)) as driver:
        for name, text in list_distinct_queries(Schema()):
            summary = driver.execute_query("EXPLAIN " + text).summary
            notes = [status.status_description for status in summary.gql_status_objects if status.is_notification]
            warnings += [(name, note) for note in notes if "parameter" not in note.lower()]
    assert warnings == []
