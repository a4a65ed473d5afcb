"""A model's key never lies where a candidate can read it."""

import pytest

import ae_grpc
from ae_grpc.api.generation import Generation
from tests.support.evaluating import write

MODELS = "[[models]]\nname = 'm'\nurl = 'http://127.0.0.1:9/v1'\nkey_file = 'keys/m.txt'\n"


def test_a_run_is_refused_if_a_key_file_is_part_of_the_task(ae, task):
    write(task, {"models.toml": MODELS, "keys/m.txt": "secret"})
    error = ae.json("run", task, "--models-file", task / "models.toml", status=1)["error"]
    assert "m.txt lies in the task" in error["message"]
    with pytest.raises(ae_grpc.Error, match="lies in the task"):
        ae_grpc.run_task(task, generation=Generation(models_file=str(task / "models.toml")))
