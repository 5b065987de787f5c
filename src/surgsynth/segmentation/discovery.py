"""Masks of instruments, needles and sutures in unlabelled frames.

A linear probe on SAM 2's features generalizes sparse seeds to whole instruments. Its peaks prompt
SAM 2, and it accepts the masks that agree with it. Those masks then seed a second probe.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.core.geometry import get_image_size
from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray
from surgsynth.runtime.device import Runtime
from surgsynth.segmentation.masks import Mask, Trimap, dilate_mask, resize_mask
from surgsynth.segmentation.sam import INPUT_SIZE, ImageEmbedding, MaskPredictions, Sam2
from surgsynth.segmentation.seeds import FloatArray
from surgsynth.utils.progress import track_progress

LOGIT_SIZE = Size(INPUT_SIZE // 4, INPUT_SIZE // 4)
PROBE_SIZE = Size(INPUT_SIZE // 8, INPUT_SIZE // 8)
PROBE_WEIGHT_DECAY = 0.02
INSTRUMENT_PRIOR = 0.35
"""The total weight of the instrument seeds in the probe's loss."""
MIN_SEED_FRACTION = 0.0005
"""Of all pixels. Fewer instrument seeds are noise, and the frames have no instrument."""
MAX_PROMPT_COUNT = 14
PROMPT_SPACING = 10
"""In pixels at `LOGIT_SIZE`."""
MIN_PREDICTED_IOU = 0.4
MIN_STABILITY = 0.55
"""The ratio of a mask's areas at logits of 1 and of -1. A lower one is speckled."""
MIN_AGREEMENT = 0.55
"""The probe's minimum mean probability inside a mask."""
THIN_KERNEL_FRACTION = 1 / 48
"""Of the longer side: about twice the width of the widest needle or suture."""
MIN_THIN_CONTRAST = 40
"""The difference from the local median in any channel, out of 255."""


def discover_instruments(
    images: Sequence[ImageArray], seeds: Sequence[Trimap], runtime: Runtime
) -> list[Trimap]:
    """Return dense labels at the size of each image. Doubtful pixels remain unknown."""
    if np.mean([frame_seeds.instrument.mean() for frame_seeds in seeds]) < MIN_SEED_FRACTION:
        masks = (np.zeros(image.shape[:2], np.uint8) for image in images)
        return [Trimap(mask, 1 - mask) for mask in masks]
    sam = Sam2(runtime)
    embeddings = [sam.encode_image(image) for image in track_progress(images, "Encoding")]
    features = _compute_probe_features(embeddings)
    probabilities = _fit_probe(features, seeds)
    candidates = [
        _predict_candidates(sam, embeddings[index], probabilities[index])
        for index in track_progress(range(len(images)), "Segmenting")
    ]
    first_logits = map(_merge_candidates, candidates, probabilities)
    probabilities = _fit_probe(features, list(map(_add_mask, seeds, first_logits)))
    logits = map(_merge_candidates, candidates, probabilities)
    return list(map(_create_labels, images, logits, probabilities))


def find_thin_structures(image: ImageArray) -> Mask:
    """Return the pixels of narrow, high-contrast lines, whatever their color."""
    radius = max(1, round(THIN_KERNEL_FRACTION * max(image.shape) / 2))
    differences = cv2.absdiff(image, cv2.medianBlur(image, 2 * radius + 1))
    return (differences.max(2) > MIN_THIN_CONTRAST).view(np.uint8)


def _compute_probe_features(embeddings: Sequence[ImageEmbedding]) -> Tensor:
    """Return [frames x cells, channels], standardized, with a constant channel for the bias."""
    _, fine, coarse = map(torch.cat, zip(*(item.features for item in embeddings), strict=True))
    maps = torch.cat([F.interpolate(coarse, PROBE_SIZE, mode="bilinear"), fine], 1)
    features = maps.permute(0, 2, 3, 1).flatten(0, 2).cpu()
    return F.pad((features - features.mean(0)) / features.std(0), (0, 1), value=3)


@torch.enable_grad()
def _fit_probe(features: Tensor, seeds: Sequence[Trimap]) -> list[FloatArray]:
    """Fit a logistic regression. Return each frame's instrument probability at `LOGIT_SIZE`."""
    fractions = [
        [
            cv2.resize(mask.astype(np.float32), PROBE_SIZE, None, 0, 0, cv2.INTER_AREA)
            for mask in masks
        ]
        for masks in zip(*seeds, strict=True)
    ]
    positive, negative = F.normalize(torch.from_numpy(np.array(fractions)).flatten(1), p=1)
    weights = torch.zeros(features.size(1), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=25, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = features @ weights
        loss = torch.lerp(
            negative @ F.softplus(logits), positive @ F.softplus(-logits), INSTRUMENT_PRIOR
        )
        loss = loss + PROBE_WEIGHT_DECAY * weights.square().sum()
        loss.backward()
        return loss.detach()

    optimizer.step(compute_loss)
    logits = (features @ weights.detach()).view(-1, 1, *PROBE_SIZE)
    return list(F.interpolate(logits, LOGIT_SIZE, mode="bilinear")[:, 0].sigmoid().numpy())


def _predict_candidates(
    sam: Sam2, embedding: ImageEmbedding, probabilities: FloatArray
) -> MaskPredictions | None:
    """Prompt with single points, in order of their depth inside the probable regions."""
    depths = cv2.distanceTransform((probabilities > 0.5).view(np.uint8), cv2.DIST_L2, 3)
    points: list[Sequence[int]] = []
    while len(points) < MAX_PROMPT_COUNT and depths.any():
        points.append(cv2.minMaxLoc(depths)[3])
        cv2.circle(depths, points[-1], PROMPT_SPACING, [0], cv2.FILLED)
    if not points:
        return None
    pixels = (np.array(points) + 0.5) * embedding.size / LOGIT_SIZE
    return sam.predict_masks(embedding, points=pixels[:, None])


def _merge_candidates(candidates: MaskPredictions | None, probabilities: FloatArray) -> FloatArray:
    """Return the logits of the union of the accepted masks, each of which may be only a part."""
    union = np.full_like(probabilities, -10)
    for logits, iou in zip(*candidates, strict=True) if candidates else ():
        is_stable = (logits > 1).sum() > MIN_STABILITY * (logits > -1).sum()
        if (
            iou > MIN_PREDICTED_IOU
            and is_stable
            and probabilities[logits > 0].mean() > MIN_AGREEMENT
        ):
            union = np.maximum(union, logits)
    return union


def _add_mask(seeds: Trimap, logits: FloatArray) -> Trimap:
    mask = resize_mask((logits > 0).view(np.uint8), get_image_size(seeds.instrument))
    return Trimap(seeds.instrument | mask, seeds.surface & (1 - dilate_mask(mask, 2)))


def _create_labels(image: ImageArray, logits: FloatArray, probabilities: FloatArray) -> Trimap:
    """Add the needles and sutures, which are thinner than a cell of SAM 2's masks."""
    size = get_image_size(image)
    probabilities = np.asarray(cv2.resize(probabilities, size))
    logits = np.asarray(cv2.resize(logits, size, interpolation=cv2.INTER_CUBIC))
    is_thin = find_thin_structures(image) > 0
    is_instrument = (logits > 0) & (probabilities > 0.1) | is_thin & (probabilities > 0.6)
    instrument = is_instrument.view(np.uint8)
    # The probe's response is blurred, so it is a reason for doubt only away from the masks.
    margin = round(max(size) / PROBE_SIZE.width)
    unexplained = (probabilities > 0.4) & (dilate_mask(instrument, margin) == 0)
    is_unknown = dilate_mask(unexplained.view(np.uint8), margin) > 0
    is_unknown |= is_thin & (probabilities > 0.2)
    return Trimap(instrument, (~is_instrument & ~is_unknown).view(np.uint8))
