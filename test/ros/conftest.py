import pytest
from support.rig import make_rig_settings, train_rig_model


@pytest.fixture(scope="session")
def rig_model(tmp_path_factory):
    return train_rig_model(tmp_path_factory.mktemp("rig") / "rig.model", make_rig_settings())
