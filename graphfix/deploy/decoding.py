"""Says how the library turns a run's values into the task's results."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.deploy.definition import NONE, Code, Decoder, Program, Ranking, Upsampling
from graphfix.deploy.formulas import NotByAnchor
from graphfix.deploy.host_graph import HostGraph
from graphfix.deploy.model_file import Arrays
from graphfix.deploy.programs import Planner
from graphfix.deploy.threshold_first import ThresholdFirst, threshold_first
from graphfix.deploy.top_k import as_dense
from graphfix.deploy.two_classes import port_of_two_logits
from graphfix.deploy.upsampling import LastUpsampling, last_upsampling
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.decoders.tracing import traced_tables
from graphfix.evaluate.predictions import TASK_TITLES
from graphfix.evaluate.predictor import Predictor
from graphfix.ir.nodes import Tensor


@dataclass(frozen=True)
class Decoding:
    predictor: Predictor
    tables: Tables
    note: str
    sparse: ThresholdFirst | None = None
    ranking: Ranking = Ranking()  # noqa: RUF009
    upsampling: LastUpsampling | None = None
    two_logits: Tensor | None = None
    """The port that is the whole map."""
    difference: Tensor | None = None
    """The build's summary of that."""

    @classmethod
    def of(cls, predictor: Predictor, host: HostGraph, constants: Arrays) -> "Decoding":
        tables = traced_tables(predictor.decoder, host.build, host.outputs, predictor.blank_outputs, predictor.info)
        note = f"{TASK_TITLES[predictor.kind].lower()}, by the decoder {predictor.decoder.name}"
        if upsampling := last_upsampling(host, tables):
            return cls(predictor, tables, f"{note}, upsampled only where classes meet", upsampling=upsampling)
        if port := port_of_two_logits(host, tables):
            summary, entry = host.summaries.get(port.name, (None, None))
            if entry and entry.difference_of:
                return cls(
                    predictor, tables, f"{note}, by the two classes' difference", two_logits=port, difference=summary
                )
            return cls(predictor, tables, note, two_logits=port)
        if tables.boxes is None:
            return cls(predictor, tables, note)
        try:
            dense, ranking = (tables, Ranking()) if tables.decoding == "Dense" else as_dense(predictor, host, tables)
            sparse = threshold_first(dense, host, constants)
        except NotByAnchor as reason:
            return cls(predictor, tables, f"{note}, after the whole head: {reason}")
        return cls(predictor, tables, f"{note}, threshold first", sparse, ranking)

    @property
    def _computed(self) -> Tables:
        """Less what is read straight from the NPU's bytes, and what is upsampled only in part."""
        if self.upsampling:
            return Tables(self.tables.decoding, maps=self.upsampling.cells)
        if self.difference:
            return Tables(self.tables.decoding)
        if self.sparse is None:
            return self.tables
        return Tables(self.tables.decoding, maps=None if self.sparse.prototypes else self.tables.maps)

    @property
    def needs(self) -> list[Tensor]:
        return self._computed.parts

    def described(self, planner: Planner, program: Program, constants: Arrays) -> Decoder:
        tables, own = self.tables, self._computed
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
        if lazy := self.upsampling:
            positions = constants.add(np.concatenate([lazy.rows, lazy.columns], dtype=np.float32))
            return replace(
                decoder, upsampling=Upsampling(list(lazy.cells.shape[1:]), positions, Code(f"Finish::{lazy.finish}"))
            )
        if self.difference and self.two_logits:
            return replace(decoder, two_logits=planner.port(self.two_logits), difference=planner.port(self.difference))
        if (sparse := self.sparse) is None:
            return decoder
        ports, decoding = list(map(planner.port, sparse.ports)), Code("Decoding::ThresholdFirst")
        return replace(
            decoder,
            decoding=decoding,
            ports=ports,
            groups=sparse.groups,
            prototypes=sparse.prototypes,
            ranking=self.ranking,
        )
