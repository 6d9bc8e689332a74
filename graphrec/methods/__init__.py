"""Method definitions, expertise measures, and the `name:key=value` syntax of method specs."""
