"""Networks with random weights, for tests of structure. None of them detects anything."""

from models.builders.depth import efficientnet_depth
from models.builders.pose import resnet50_pose
from models.builders.yolo11 import yolo11n
from models.builders.yolov3 import yolov3_mobilenet

BUILDERS = {build.__name__: build for build in (efficientnet_depth, resnet50_pose, yolo11n, yolov3_mobilenet)}
