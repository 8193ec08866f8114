import pytest
import torch

from lit_rl.errors import UserError
from lit_rl.networks.encoders import ImageEncoder, RowScanner


def test_a_row_scanner_sums_its_filters_with_cosines_of_the_height():
    scanner = RowScanner(rows=3, row_size=2, code=1, filters=1, kernel=1)
    with torch.no_grad():
        scanner.read.weight.copy_(torch.tensor([[1.0, -1.0]]))
        scanner.slide.weight.fill_(2)
    maps = torch.tensor([[5.0, 2.0], [0.0, 4.0], [1.0, 0.0]]).view(1, 3, 2, 1)  # finds 6, 0 and 2
    assert scanner(maps).flatten().tolist() == pytest.approx([8, 4 * 3**0.5 / 2, 4])


def test_a_scene_moved_down_gives_the_same_sums_and_other_waves():
    torch.manual_seed(0)
    encode = ImageEncoder((1, 30, 30), True, [[4, 3, 3]], True, scan_rows=[8, 5, 3])
    scene = torch.zeros(1, 1, 30, 30)
    scene[..., 6:12, :] = torch.rand(6, 30) * 255
    high, low = encode(scene).view(3, 5), encode(scene.roll(9, 2)).view(3, 5)
    torch.testing.assert_close(low[0], high[0])
    assert (low[1] - high[1]).abs().max() > 0.01


def test_an_even_scanning_kernel_is_refused():
    with pytest.raises(UserError, match="scan_rows"):
        ImageEncoder((1, 30, 30), True, None, False, scan_rows=[8, 5, 4])
