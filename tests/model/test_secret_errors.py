import pytest
from pydantic import field_validator

from ctrlpy import DecodeError
from ctrlpy.api.core_v1 import Secret


class PortSecret(Secret):
    @field_validator("data")
    @classmethod
    def _has_a_port(cls, data):
        int(data["port"])
        return data


def test_a_validator_of_any_model_of_secrets_quotes_no_value():
    with pytest.raises(DecodeError, match="data") as caught:
        PortSecret.from_dict({"metadata": {"name": "s"}, "data": {"port": "aHVudGVyMg=="}})
    assert "hunter2" not in str(caught.value)
