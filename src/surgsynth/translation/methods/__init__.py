"""The built-in translation methods. Importing this package registers them."""

from surgsynth.models.registry import MethodSpec, register_method
from surgsynth.translation.methods.cyclegan.config import CycleGanConfig
from surgsynth.translation.methods.cyclegan.network import CycleGanNetwork
from surgsynth.translation.methods.residual_unet.config import ResidualUnetConfig
from surgsynth.translation.methods.residual_unet.network import ResidualUnetNetwork

register_method(
    MethodSpec(
        task="translation",
        name="fast",
        config_class=ResidualUnetConfig,
        network_class=ResidualUnetNetwork,
        method_class=f"{__name__}.residual_unet.method:ResidualUnetMethod",
        min_steps=100,
    )
)
for _name in ("cross-domain", "cyclegan"):
    register_method(
        MethodSpec(
            task="translation",
            name=_name,
            config_class=CycleGanConfig,
            network_class=CycleGanNetwork,
            method_class=f"{__name__}.cyclegan.method:CycleGanMethod",
            min_steps=1000,
        )
    )
