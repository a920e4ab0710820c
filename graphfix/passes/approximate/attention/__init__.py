"""What stands in for softmax attention on an NPU: blurs, and linear attention beside them."""
