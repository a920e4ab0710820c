"""Post-training int8 quantization of the NPU stages."""
