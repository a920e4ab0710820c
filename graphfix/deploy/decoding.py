"""Says how the library turns a run's values into the task's results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphfix.deploy.definition import NONE, Code, Decoder
from graphfix.deploy.formulas import NotByAnchor
from graphfix.deploy.host_graph import HostGraph
from graphfix.deploy.model_file import Arrays
from graphfix.deploy.programs import Planner
from graphfix.deploy.segments import Segment
from graphfix.deploy.threshold_first import ThresholdFirst, threshold_first
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.decoders.tracing import traced_tables
from graphfix.evaluate.predictions import TASK_TITLES
from graphfix.evaluate.predictor import Predictor
from graphfix.ir.nodes import Tensor


@dataclass(frozen=True)
class Decoding:
    predictor: Predictor
    tables: Tables
    sparse: ThresholdFirst | None
    note: str

    @classmethod
    def of(cls, predictor: Predictor, host: HostGraph, constants: Arrays) -> "Decoding":
        tables = traced_tables(predictor.decoder, host.build, host.outputs, predictor.blank_outputs, predictor.info)
        note = f"{TASK_TITLES[predictor.kind].lower()}, by the decoder {predictor.decoder.name}"
        if tables.boxes is None:
            return cls(predictor, tables, None, note)
        try:
            sparse = threshold_first(tables, [port for call in host.calls for port in call.outputs], constants)
        except NotByAnchor as reason:
            return cls(predictor, tables, None, f"{note}, after the whole head: {reason}")
        return cls(predictor, tables, sparse, f"{note}, threshold first")

    @property
    def _computed(self) -> Tables:
        """Less what is read straight from the NPU's bytes."""
        if self.sparse is None:
            return self.tables
        return Tables(self.tables.decoding, maps=None if self.sparse.prototypes else self.tables.maps)

    @property
    def needs(self) -> list[Tensor]:
        return self._computed.parts

    def described(self, planner: Planner, segments: Sequence[Segment]) -> Decoder:
        tables, own, program = self.tables, self._computed, planner.program("objects", segments)
        parts = own.boxes, own.scores, own.classes, own.details, own.maps
        boxes, scores, classes, details, maps = (NONE if each is None else planner.value(each) for each in parts)
        decoder = Decoder(
            self.predictor.kind,
            self.predictor.decoder.name,
            Code(f"Decoding::{tables.decoding}"),
            float(tables.nms_iou),
            self.predictor.kind == "oriented",
            tables.keypoint_count,
            [] if tables.maps is None else list(tables.maps.shape),
            tables.background is not None,
            float(tables.background or 0),
            tables.blank,
            program,
            boxes,
            scores,
            classes,
            details,
            maps,
        )
        if (sparse := self.sparse) is None:
            return decoder
        ports, decoding = list(map(planner.port, sparse.ports)), Code("Decoding::ThresholdFirst")
        return replace(decoder, decoding=decoding, ports=ports, groups=sparse.groups, prototypes=sparse.prototypes)
