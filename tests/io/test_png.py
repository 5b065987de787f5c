import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from surgsynth.io.png import encode_png

CHUNK_TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1)


@given(st.integers(1, 70), st.integers(1, 70), CHUNK_TEXTS)
def test_pixels_and_text_chunks_round_trip_through_pillow(width, height, text):
    image = np.random.default_rng(width).integers(0, 256, (height, 2 * width, 3), np.uint8)[:, ::2]
    content = encode_png(image, {"class": text})
    Image.open(io.BytesIO(content)).verify()
    decoded = Image.open(io.BytesIO(content))
    assert np.array_equal(decoded, image)
    assert decoded.text == {"class": text}
