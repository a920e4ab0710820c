"""What the generated code says about a model. runtime/definition.h explains the fields, and has them in this order."""

from dataclasses import dataclass, field

VERSION = 7
"""`kDefinitionVersion`. It is also that of the installed packages, so raise it with any change to graphfix.h."""
NONE = -1


class Code(str):
    """Stands in the generated source as it is. Any other text becomes a string literal."""


NULL = Code("nullptr")
CONSTANTS, WORKSPACE, PORT, VARYING = (Code(f"Place::{name}") for name in ("Constants", "Workspace", "Port", "Varying"))


@dataclass(frozen=True)
class Part:
    offset: int
    bytes: int
    crc: int


@dataclass(frozen=True)
class Value:
    place: Code
    offset: int
    type: Code
    shape: list[int]


@dataclass(frozen=True)
class NamedValue:
    name: str
    value: int


@dataclass(frozen=True)
class State:
    input: int
    output: int


@dataclass(frozen=True)
class Step:
    run: Code
    inputs: list[int]
    outputs: list[int]
    attributes: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Program:
    name: str
    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True)
class Image:
    value: int = NONE
    width: int = 0
    height: int = 0
    channels: int = 0
    fit: Code = field(default_factory=lambda: Code("Fit::Stretch"))
    is_bgr: bool = False
    gain: list[float] = field(default_factory=list)
    offset: list[float] = field(default_factory=list)
    table: int = 0
    is_planar: bool = False
    is_nv12: bool = False
    matrix: Code = field(default_factory=lambda: Code("GF_BT601"))
    range: Code = field(default_factory=lambda: Code("GF_VIDEO_RANGE"))


@dataclass(frozen=True)
class Map:
    place: Code
    offset: int
    height: int
    width: int
    channels: int
    zero_point: int


@dataclass(frozen=True)
class Taps:
    count: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    spread: int = 1


@dataclass(frozen=True)
class Layer:
    kind: Code
    inputs: list[Map]
    output: Map
    rows: Taps = Taps()
    columns: Taps = Taps()
    low: int = -128
    high: int = 127
    arrays: list[int] = field(default_factory=list)
    shift: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Compiled:
    function: str = NULL
    module: int = 0
    module_bytes: int = 0
    arguments: list[int] = field(default_factory=list)
    network: int = 0
    network_bytes: int = 0
    input_buffers: list[int] = field(default_factory=list)
    output_buffers: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Tolerance:
    mean: float
    signed_mean: float
    percentile: float


@dataclass(frozen=True)
class Board:
    """Zeros for what is not known, which `gf_open` then does not check."""

    tops: int = 0
    ple_ratio: int = 0
    sram_bytes: int = 0
    stream_major: int = 0
    stream_minor: int = 0


@dataclass(frozen=True)
class SumCheck:
    output: int
    scores: int
    floor: int
    gain: int
    channels: list[int]


@dataclass(frozen=True)
class Stage:
    name: str
    before: list[Program]
    inputs: list[int]
    outputs: list[int]
    samples: list[int]
    tolerances: list[Tolerance]
    sums: list[SumCheck]
    compiled: Compiled
    layers: list[Layer]


@dataclass(frozen=True)
class Lookup:
    port: int = NONE
    channel: int = 0
    table: int = 0


@dataclass(frozen=True)
class Span:
    port: int
    channel: int
    count: int


@dataclass(frozen=True)
class AnchorFunction:
    run: Code = NULL
    reads: list[Span] = field(default_factory=list)


@dataclass(frozen=True)
class Sum:
    port: int = NONE
    floor: int = 0
    gain: int = 0


@dataclass(frozen=True)
class AnchorGroup:
    first_anchor: int
    anchor_step: int
    pixels: int
    scanned: Span
    ceiling: int
    sum: Sum
    scored: list[Span]
    objectness: Lookup
    classes: list[Lookup]
    box: AnchorFunction
    details: AnchorFunction


@dataclass(frozen=True)
class Ranking:
    count: int = 0
    is_multi_label: bool = True
    ties_go_by_best: bool = False


@dataclass(frozen=True)
class Upsampling:
    shape: list[int] = field(default_factory=list)
    positions: int = 0
    finish: Code = field(default_factory=lambda: Code("Finish::None"))


@dataclass(frozen=True)
class Decoder:
    task: str = NULL
    name: str = NULL
    decoding: Code = field(default_factory=lambda: Code("Decoding::None"))
    usual_iou: float = 0.0
    is_oriented: bool = False
    keypoint_count: int = 0
    map_shape: list[int] = field(default_factory=list)
    has_background: bool = False
    background: float = 0.0
    blank: int = 0
    program: Program = field(default_factory=lambda: Program("objects"))
    boxes: int = NONE
    scores: int = NONE
    classes: int = NONE
    details: int = NONE
    maps: int = NONE
    ports: list[int] = field(default_factory=list)
    groups: list[AnchorGroup] = field(default_factory=list)
    prototypes: list[Lookup] = field(default_factory=list)
    ranking: Ranking = Ranking()
    upsampling: Upsampling = field(default_factory=Upsampling)
    two_logits: int = NONE
    difference: int = NONE


@dataclass(frozen=True)
class ClassName:
    id: int
    name: str


@dataclass(frozen=True)
class Definition:
    version: int
    file_bytes: int
    constants: Part
    desktop: Part
    compiled: Part
    samples: Part
    workspace_bytes: int
    varying_bytes: int
    desktop_bytes: int
    port_bytes: list[int]
    values: list[Value]
    inputs: list[NamedValue]
    outputs: list[NamedValue]
    states: list[State]
    image: Image
    quantize: Program
    stages: list[Stage]
    head: Program
    decoder: Decoder
    class_names: list[ClassName]
    source_sha256: str
    build_sha256: str
    driver: str
    board: Board
