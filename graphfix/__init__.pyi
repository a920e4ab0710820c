from . import passes as passes, testing as testing
from .artifact import Build as Build, open_build as open_build
from .artifact.packed import load_weights as load_weights
from .backends.base import Backend as Backend, Compilation as Compilation, Toolchain as Toolchain
from .backends.tflite.backend import TfliteBackend as TfliteBackend
from .config.options import Options as Options
from .config.plan import Plan as Plan
from .data.preprocess import Preprocess as Preprocess
from .driver.lint import lint as lint
from .driver.pipeline import compile as compile
from .driver.predicting import predict as predict
from .driver.retraining import from_torch as from_torch, to_torch as to_torch
from .driver.rewriting import run as run
from .errors import GraphfixError as GraphfixError, TooMuchLost as TooMuchLost
from .evaluate.options import EvalOptions as EvalOptions
from .ir.builder import Builder as Builder
from .ir.files import load as load, save as save
from .ir.network import Network as Network
from .ir.nodes import Node as Node, Tensor as Tensor
from .ir.pattern import Declined as Declined, Match as Match, op as op
from .linting.finding import Finding as Finding
from .passes.base import Context as Context, Fidelity as Fidelity, Pass as Pass, Rewrite as Rewrite
from .report.model import Report as Report
from .report.result import Result as Result
from .targets import base_target as base_target
from .targets.base import Cost as Cost, Rule as Rule, Target as Target, Violation as Violation
