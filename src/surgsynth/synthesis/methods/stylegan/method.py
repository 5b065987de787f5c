"""Training of StyleGAN2: the non-saturating losses, with lazy path length and R1 penalties."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.data.transforms import images_to_tensor
from surgsynth.errors import ParameterError
from surgsynth.models.spec import ModelSpec
from surgsynth.nn.backbones import RESNET, Backbone
from surgsynth.runtime.device import Runtime, can_compile
from surgsynth.synthesis.data import TrainingData
from surgsynth.synthesis.method import SynthesisMethod
from surgsynth.synthesis.methods.stylegan.ada import Ada
from surgsynth.synthesis.methods.stylegan.config import AdaConfig, StyleGanConfig
from surgsynth.synthesis.methods.stylegan.diffaugment import DiffAugment
from surgsynth.synthesis.methods.stylegan.discriminator import Discriminator
from surgsynth.synthesis.methods.stylegan.generator import Generator
from surgsynth.synthesis.methods.stylegan.layers import LATENT_DIM, disable_autocast
from surgsynth.synthesis.validation import Validator
from surgsynth.training.method import Losses, Phase, Step, ValidationResult

PATH_INTERVAL = 4
R1_INTERVAL = 16
W_AVG_DECAY = 0.995
PATH_DECAY = 0.99
EMA_RAMPUP = 0.05
"""The EMA half-life is at most this fraction of the frames processed so far."""
ACTIVATION_COPIES = 16
"""The approximate number of feature maps that a step stores at each resolution."""
CPU_ACTIVATION_BYTES = 2**29
"""On a CPU, a micro-batch that needs more memory than this is no faster."""
VALIDATION_SIZE = 128
MIN_COMPILED_ACTIVATIONS = 2**22
"""Feature map elements per frame. A smaller network does not repay the compilation time."""

ForwardFunction = Callable[[Tensor, Tensor], Tensor]


class StyleGanMethod(SynthesisMethod[Generator]):
    optional_parameter_prefixes = ("mapping.embedding.", "mapping.layers.0.")

    # Static inputs: `load_static_inputs` overwrites them before each micro-batch.
    _real_images: Tensor  # [micro_batch_size, height, width, 3] uint8
    _real_classes: Tensor  # [micro_batch_size]
    _fake_classes: Tensor  # [micro_batch_size]

    def __init__(
        self, spec: ModelSpec, config: StyleGanConfig, data: TrainingData, runtime: Runtime
    ) -> None:
        self.config = config
        self.data = data
        self.runtime = runtime
        self.device = runtime.device
        self.network = runtime.move_to_device(Generator(spec, config))
        self.discriminator = Discriminator(self.network.shapes, len(spec.classes), config)
        self.augment = Ada(config, runtime) if isinstance(config, AdaConfig) else DiffAugment()
        self.auxiliary_modules = nn.ModuleDict(
            {"discriminator": self.discriminator, "augment": self.augment}
        )
        self.auxiliary_modules.register_buffer("path_length", torch.zeros(()))
        runtime.move_to_device(self.auxiliary_modules)

        # The penalties cannot use these two, since compiled code has no second derivative.
        self._synthesize: ForwardFunction = self.network.synthesize
        self._discriminate: ForwardFunction = self.discriminator
        activation_count = sum(map(math.prod, self.network.shapes))
        is_large = activation_count >= MIN_COMPILED_ACTIVATIONS
        if config.compile and is_large and can_compile(self.device):
            self._synthesize = torch.compile(self._synthesize, dynamic=False)
            self._discriminate = torch.compile(self._discriminate, dynamic=False)

        auto_gamma = 0.0002 * math.prod(spec.size) / config.batch
        self.r1_gamma = auto_gamma if config.r1_gamma == "auto" else config.r1_gamma
        accumulation_steps = self._compute_accumulation_steps(activation_count)
        self.micro_batch_size = config.batch // runtime.world_size // accumulation_steps
        shape = (self.micro_batch_size, spec.size.height, spec.size.width, 3)
        self._real_images = torch.zeros(shape, dtype=torch.uint8, device=self.device)
        self._real_classes = torch.zeros(shape[0], dtype=torch.long, device=self.device)
        self._fake_classes = torch.zeros_like(self._real_classes)
        self.phases = self._create_phases(accumulation_steps)

    def _create_phases(self, accumulation_steps: int) -> list[Phase]:
        path_interval = PATH_INTERVAL if self.config.path_weight else 0
        r1_interval = R1_INTERVAL if self.r1_gamma else 0
        generator = Phase(
            "generator",
            [self._create_optimizer(self.network, path_interval)],
            self._compute_generator_losses,
            accumulation_steps=accumulation_steps,
            load_static_inputs=self._load_fake_classes,
        )
        discriminator = Phase(
            "discriminator",
            [self._create_optimizer(self.discriminator, r1_interval)],
            self._compute_discriminator_losses,
            accumulation_steps=accumulation_steps,
            load_static_inputs=self._load_real_batch,
        )
        path = replace(
            generator,
            name="path length",
            compute_losses=self._compute_path_penalty,
            interval=path_interval,
        )
        r1 = replace(
            discriminator, name="R1", compute_losses=self._compute_r1_penalty, interval=r1_interval
        )
        return [phase for phase in (generator, path, discriminator, r1) if phase.interval]

    @torch.no_grad()
    def build_caches(self) -> None:
        backbone: nn.Module = nn.Identity()  # only a validation score needs pretrained weights
        if len(self.data.validation):
            backbone = Backbone(RESNET, features_only=True, out_indices=(2,))
            backbone = self.runtime.move_to_device(backbone)
        factor = max(1, round(max(self.network.spec.size) / VALIDATION_SIZE))
        self.validator = Validator(
            self.data, lambda frames: backbone(F.avg_pool2d(frames, factor))[0], self.device
        )

    def on_step_end(self, step: Step) -> None:
        self.augment.update_probability(step.index)
        mean_path_length = self.auxiliary_modules.get_buffer("path_length")
        self.runtime.all_reduce_mean([mean_path_length, self.network.w_avg])

    def get_ema_weight(self, step: Step) -> float:
        max_half_life = 1000 * self.config.average_kimg / self.config.batch
        half_life = min(max_half_life, EMA_RAMPUP * step.index)
        return 1 - 0.5 ** (1 / half_life) if half_life else 1

    def validate(self, ema_network: Generator) -> ValidationResult:
        result = super().validate(ema_network)
        return replace(result, metrics=result.metrics | self.augment.get_metrics())

    def _compute_generator_losses(self, step: Step) -> Losses:
        self.network.requires_grad_(True)
        self.discriminator.requires_grad_(False)  # the custom ops then skip its weight gradients
        _, fake = self._generate_batch(self.micro_batch_size, self._synthesize)
        logits = self._discriminate(self.augment(fake), self._fake_classes)
        return {"adversarial": F.softplus(-logits).mean()}

    def _compute_path_penalty(self, step: Step) -> Losses:
        ws, fake = self._generate_batch(self.micro_batch_size // 2, self.network.synthesize)
        noise = torch.randn_like(fake) / math.sqrt(fake[0, 0].numel())
        lengths = _compute_gradients(fake * noise, ws).square().sum(2).mean(1).sqrt()
        running_mean = self.auxiliary_modules.get_buffer("path_length")
        updated_mean = running_mean.clone().lerp(lengths.mean(), 1 - PATH_DECAY)
        running_mean.copy_(updated_mean.detach())
        penalty = (lengths - updated_mean).square().mean()
        return {"penalty": PATH_INTERVAL * self.config.path_weight * penalty}

    def _compute_discriminator_losses(self, step: Step) -> Losses:
        self.discriminator.requires_grad_(True)
        with torch.no_grad():
            _, fake = self._generate_batch(self.micro_batch_size, self._synthesize)
        fake_logits = self._discriminate(self.augment(fake), self._fake_classes)
        real = images_to_tensor(self._real_images, self.device)
        real_logits = self._discriminate(self.augment(real), self._real_classes)
        self.augment.record_logits(real_logits.detach())
        return {"fake": F.softplus(fake_logits).mean(), "real": F.softplus(-real_logits).mean()}

    def _compute_r1_penalty(self, step: Step) -> Losses:
        real = images_to_tensor(self._real_images, self.device).requires_grad_()
        logits = self.discriminator(self.augment(real), self._real_classes)
        penalty = _compute_gradients(logits, real).square().sum((1, 2, 3)).mean()
        return {"penalty": R1_INTERVAL * self.r1_gamma / 2 * penalty}

    def _generate_batch(self, count: int, synthesize: ForwardFunction) -> tuple[Tensor, Tensor]:
        """Return [count, num_ws, LATENT_DIM] styles, with style mixing, and their frames."""
        network = self.network
        with self.device:
            noise = torch.randn(count, *network.noise_shape)
            is_mixed = torch.rand(()) < self.config.mixing
            cutoff = torch.randint(1, network.num_ws, ())
            uses_second = is_mixed & (torch.arange(network.num_ws) >= cutoff)
        z = torch.cat([noise[:, :LATENT_DIM], torch.randn_like(noise[:, :LATENT_DIM])])
        w = network.map_latents(z, self._fake_classes[:count].repeat(2))
        first, second = w[:, None].chunk(2)
        network.w_avg.lerp_(first.detach().mean((0, 1)), 1 - W_AVG_DECAY)
        ws = second.where(uses_second[:, None], first)
        return ws, synthesize(ws, noise[:, LATENT_DIM:])

    def _load_fake_classes(self) -> None:
        indices = torch.randint(len(self.data.frames), (self.micro_batch_size,))
        self._fake_classes.copy_(self.data.classes[indices], non_blocking=True)

    def _load_real_batch(self) -> None:
        self._load_fake_classes()
        indices = torch.randint(len(self.data.frames), (self.micro_batch_size,))
        images = self.data.frames.get_batch(indices)
        if self.config.mirror:
            images = images.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(2))
        self._real_images.copy_(images, non_blocking=True)
        self._real_classes.copy_(self.data.classes[indices], non_blocking=True)

    def _create_optimizer(self, network: nn.Module, penalty_interval: int) -> torch.optim.Adam:
        """Correct the learning rate and beta2 for the extra updates of a lazy penalty, if any."""
        ratio = penalty_interval / (penalty_interval + 1) if penalty_interval else 1
        learning_rate = ratio * self.config.learning_rate
        betas = (0.0, 0.99**ratio)
        optimizer = torch.optim.Adam(network.parameters(), learning_rate, betas, fused=True)
        optimizer.register_step_pre_hook(lambda *_: _make_gradients_finite(network))
        return optimizer

    def _compute_accumulation_steps(self, activation_count: int) -> int:
        """Return the fewest micro-batches that fit in memory and contain only whole groups."""
        config = self.config
        world_size = self.runtime.world_size
        group_count, remainder = divmod(config.batch, config.group * world_size)
        if remainder:
            raise ParameterError(
                f"With {world_size} processes, batch must be a multiple of "
                f"{config.group * world_size}, not {config.batch}. Set it in `config`."
            )
        available_bytes = CPU_ACTIVATION_BYTES
        if self.device.type == "cuda":
            available_bytes = torch.cuda.get_device_properties(self.device).total_memory // 3
        frame_bytes = ACTIVATION_COPIES * self.runtime.dtype.itemsize * activation_count
        max_groups = max(1, (config.at_once or available_bytes // frame_bytes) // config.group)
        candidates = range(math.ceil(group_count / max_groups), group_count + 1)
        return next(steps for steps in candidates if group_count % steps == 0)


def _compute_gradients(outputs: Tensor, inputs: Tensor) -> Tensor:
    with disable_autocast(inputs.device):
        return torch.autograd.grad(outputs.sum(), inputs, create_graph=True)[0]


def _make_gradients_finite(network: nn.Module) -> None:
    for parameter in network.parameters():
        if parameter.grad is not None:
            parameter.grad.nan_to_num_(0, 1e5, -1e5)
