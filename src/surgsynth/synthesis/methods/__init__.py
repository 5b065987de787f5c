"""The built-in synthesis methods. Importing this package registers them."""

from surgsynth.models.registry import MethodSpec, register_method
from surgsynth.synthesis.methods.latent_diffusion.config import LatentDiffusionConfig
from surgsynth.synthesis.methods.latent_diffusion.network import LatentDiffusionNetwork
from surgsynth.synthesis.methods.stylegan.config import AdaConfig, StyleGanConfig
from surgsynth.synthesis.methods.stylegan.generator import Generator

register_method(
    MethodSpec(
        task="synthesis",
        name="fast",
        config_class=LatentDiffusionConfig,
        network_class=LatentDiffusionNetwork,
        method_class=f"{__name__}.latent_diffusion.method:LatentDiffusionMethod",
        min_steps=100,
    )
)
register_method(
    MethodSpec(
        task="synthesis",
        name="diffaugment",
        config_class=StyleGanConfig,
        network_class=Generator,
        method_class=f"{__name__}.stylegan.method:StyleGanMethod",
        min_steps=1000,
    )
)
register_method(
    MethodSpec(
        task="synthesis",
        name="ada",
        config_class=AdaConfig,
        network_class=Generator,
        method_class=f"{__name__}.stylegan.method:StyleGanMethod",
        min_steps=1000,
    )
)
