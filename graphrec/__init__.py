"""Diffusion recommenders on Neo4j. The imports are lazy, to keep start-up short."""

lazy from graphrec.batch import recommend_all
lazy from graphrec.data.interactions import Interactions
lazy from graphrec.data.networkx import from_networkx, to_networkx
lazy from graphrec.errors import GraphrecError
lazy from graphrec.evaluation.papers.protocols import reproduce
lazy from graphrec.evaluation.results import Evaluation
lazy from graphrec.evaluation.runner import evaluate
lazy from graphrec.evaluation.statistics import stats
lazy from graphrec.graph import Graph, connect
lazy from graphrec.io.readers import read
lazy from graphrec.methods.registry import register_expertise, register_method
lazy from graphrec.methods.weights import Parameter, Walk, Weight
lazy from graphrec.model import Model, fit
lazy from graphrec.tuning.runner import tune

__all__ = [
    "Evaluation",
    "Graph",
    "GraphrecError",
    "Interactions",
    "Model",
    "Parameter",
    "Walk",
    "Weight",
    "connect",
    "evaluate",
    "fit",
    "from_networkx",
    "read",
    "recommend_all",
    "register_expertise",
    "register_method",
    "reproduce",
    "stats",
    "to_networkx",
    "tune",
]
