"""The stored settings of a published model."""

import json
from dataclasses import dataclass

from graphrec.common.storage_keys import from_stored, stored_as, to_stored
from graphrec.methods.spec import Method, parse_method
from graphrec.pipeline.rules import Rules


@dataclass(frozen=True)
class ModelConfig:
    """Everything that `update` needs to publish a model again."""

    method: Method = stored_as("method")
    rules: Rules = stored_as("rules", default_factory=Rules)
    depth: int = stored_as("depth", default=100)  # length of each user's stored list
    neighbors: int = stored_as("neighbors", default=300)  # stored per item

    def to_json(self) -> str:
        return json.dumps(to_stored(self) | {"method": str(self.method), "rules": to_stored(self.rules)})

    @staticmethod
    def from_json(text: str) -> ModelConfig:
        stored = json.loads(text)
        stored |= {"method": parse_method(stored["method"]), "rules": from_stored(Rules, stored["rules"])}
        return from_stored(ModelConfig, stored)
