"""The built-in detection methods. Importing this package registers them."""

from surgsynth.detection.methods.centernet.config import CenterNetConfig
from surgsynth.detection.methods.centernet.network import CenterNet
from surgsynth.detection.methods.dinov2.config import DinoConfig
from surgsynth.detection.methods.dinov2.network import DinoNetwork
from surgsynth.detection.methods.yolov5n.config import YoloConfig
from surgsynth.detection.methods.yolov5n.network import YoloNetwork
from surgsynth.models.registry import MethodSpec, register_method

register_method(
    MethodSpec(
        task="detection",
        name="fast",
        config_class=CenterNetConfig,
        network_class=CenterNet,
        method_class=f"{__name__}.centernet.method:CenterNetMethod",
        min_steps=100,
    )
)
register_method(
    MethodSpec(
        task="detection",
        name="dinov2",
        config_class=DinoConfig,
        network_class=DinoNetwork,
        method_class=f"{__name__}.dinov2.method:DinoMethod",
        min_steps=100,
    )
)
register_method(
    MethodSpec(
        task="detection",
        name="yolov5n",
        config_class=YoloConfig,
        network_class=YoloNetwork,
        method_class=f"{__name__}.yolov5n.method:YoloMethod",
        min_steps=500,
    )
)
