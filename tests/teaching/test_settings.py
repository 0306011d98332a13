import pytest
from tiny import invented, write_dictionary


@pytest.mark.parametrize("setting", ["batch=0", "max_rows=-1", "row_rate=nan", "licences=MIT", "licences={pack=1}"])
def test_an_impossible_setting_is_refused_before_training(command, tmp_path, setting):
    dictionary = write_dictionary(tmp_path / "yy.tsv", invented)
    status, _, err = command("teach", "yy", "--dictionary", dictionary, "--set", setting, "--out", tmp_path / "pack")
    assert status == 1
    assert f"The setting {setting.partition('=')[0]} must be" in err
