"""int8 TFLite files."""
