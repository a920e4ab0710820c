- id: graphfix-lint
  name: graphfix lint
  description: Find what would keep an ONNX model off the NPU.
  entry: graphfix lint
  language: python
  files: (?i)\.onnx$
  require_serial: true
