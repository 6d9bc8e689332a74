from graphrec.jobs.load import LoadConditions, Strategy, choose_strategy


def test_strategy_follows_conditions():
    small, large = 1000, 2_000_000
    for conditions, strategy in [
        (LoadConditions(False, small, 0, has_graph=False, can_swap=True), Strategy.BATCHES),
        (LoadConditions(False, large, 0, has_graph=False, can_swap=True), Strategy.NEW_STORE),
        (LoadConditions(False, large, small, has_graph=True, can_swap=True), Strategy.MERGE),
        (LoadConditions(True, small, small, has_graph=True, can_swap=True), Strategy.ONE_TRANSACTION),
        (LoadConditions(True, small, large, has_graph=True, can_swap=True), Strategy.NEW_STORE),
        (LoadConditions(True, small, large, has_graph=True, can_swap=False), Strategy.BATCHES),
    ]:
        assert choose_strategy(conditions) is strategy
