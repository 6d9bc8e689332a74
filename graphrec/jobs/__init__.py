"""Operations that change or check the graph: load, refresh, publish, update, erase, attach, verify and backup."""
