"""The services that jobs use: their dependencies' results, and everything that needs torch."""

from dataclasses import dataclass

import numpy as np
import torch

from apps.engine.compute.flow_fitting import fit_flow
from apps.engine.compute.network_evaluator import KernelNetworkEvaluator
from apps.engine.execution.records import ArrayRecord, KeyValueStore, NamedArrays
from apps.engine.execution.work_units import WorkUnitResult, build_state_key, load_required_record
from apps.engine.formulation.network_jobs import NetworkId
from apps.engine.formulation.weights import initialize_weights
from apps.engine.sampling.flow_field import FlowLayout
from apps.engine.sampling.flow_targets import FlowHyperparameters, FlowTargets


@dataclass(frozen=True)
class DeviceJobContext:
    store: KeyValueStore
    device: str

    def load_dependency(self, key: str) -> WorkUnitResult:
        record = load_required_record(self.store, key)
        return WorkUnitResult(record, load_required_record(self.store, build_state_key(key)))

    def load_checkpoint(self, network: NetworkId) -> NamedArrays:
        """The weights and the optimizer's state of `network`."""
        if network.key:
            return load_required_record(self.store, build_state_key(network.key)).arrays
        weights = initialize_weights(network.setup.formulation.layers, network.seed)
        return {"weights": weights.astype(np.dtype(network.setup.training.phases[0].precision))}

    def build_evaluator(self, network: NetworkId) -> KernelNetworkEvaluator:
        weights = torch.tensor(self.load_checkpoint(network)["weights"], device=self.device)
        return KernelNetworkEvaluator(network.setup.formulation, weights)

    def fit_flow(
        self, layout: FlowLayout, targets: FlowTargets, config: FlowHyperparameters, rng: np.random.Generator
    ) -> ArrayRecord:
        return fit_flow(layout, targets, config, rng, self.device)
