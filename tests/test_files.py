from lit_rl.checkpoint import write_checkpoint
from lit_rl.files import replacing


def test_of_two_writers_at_once_the_last_to_finish_wins_whole(tmp_path):
    path = tmp_path / "log.csv"
    with replacing(path) as slow, slow.open("w", buffering=1) as file:
        file.write("slow, first half\n")
        with replacing(path) as quick:
            quick.write_text("quick")
        assert path.read_text() == "quick"
        file.write("slow, second half\n")
    assert path.read_text() == "slow, first half\nslow, second half\n"
    assert list(tmp_path.iterdir()) == [path]


def test_a_save_clears_away_what_a_killed_save_left(tmp_path):
    (tmp_path / ".last.partial.ckpt").write_text("cut short")
    write_checkpoint({}, tmp_path / "last.ckpt")
    assert [path.name for path in tmp_path.iterdir()] == ["last.ckpt"]
