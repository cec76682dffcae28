import json
import logging
import traceback

import pytest

from ctrlpy.rest import ApiError, Invalid, Unavailable, error_from_status
from tests.rest.clusters import b64, named, post

VALUE = "hunter2hunter2!"
ENCODED = b64(VALUE.encode())


def exposed(error):
    text = "".join(traceback.format_exception_only(error)) + repr(vars(error))
    return VALUE in text or ENCODED in text


@pytest.mark.parametrize(
    ("content_type", "patch"),
    [
        ("merge-patch+json", {"data": {"k": ENCODED, "bad": 3}}),
        ("strategic-merge-patch+json", {"data": {"k": ENCODED}, "immutable": "yes"}),
        ("json-patch+json", [{"op": "add", "path": "/immutable", "value": "yes"}]),
        ("apply-patch+yaml", named("s", apiVersion="v1", kind="Secret", data=[ENCODED])),
        ("merge-patch+json", {"metadata": {"labels": {"k": VALUE}}}),
    ],
)
async def test_values_that_the_server_echoes_are_withheld(direct, namespace, content_type, patch):
    secrets = f"/api/v1/namespaces/{namespace}/secrets"
    await post(direct, secrets, named("s", data={"k": ENCODED}))
    errors = []
    for sensitive in (False, True):
        with pytest.raises(ApiError) as caught:
            await direct.request(
                "PATCH",
                f"{secrets}/s",
                action="patch Secret s",
                params={"fieldManager": "test"},
                body=json.dumps(patch).encode(),
                content_type=f"application/{content_type}",
                sensitive=sensitive,
            )
        errors.append(caught.value)
    assert [exposed(error) for error in errors] == [True, False]
    assert type(errors[0]) is type(errors[1])


async def test_field_paths_and_harmless_reasons_are_kept(direct, namespace):
    secret = named("s", type="kubernetes.io/tls", stringData={"tls.crt": VALUE})
    with pytest.raises(Invalid, match=r"data\[tls.key\]: Required value"):
        await post(direct, f"/api/v1/namespaces/{namespace}/secrets", secret, sensitive=True)


async def test_what_a_webhook_says_about_a_secret_is_withheld(proxied, proxy, maps, caplog):
    denial = 'admission webhook "check.example.com" denied the request'
    cause = {"reason": "FieldValueForbidden", "field": "data", "message": VALUE}
    status = {"kind": "Status", "message": f"{denial}: {VALUE}", "details": {"causes": [cause]}}
    proxy.respond(403, body=status, headers={"Warning": f'299 - "weak password {VALUE}"'})
    with caplog.at_level(logging.DEBUG), pytest.raises(ApiError, match=denial) as caught:
        await post(proxied, maps, {}, sensitive=True)
    assert not exposed(caught.value)
    assert "warns" in caplog.text
    assert VALUE not in caplog.text


@pytest.mark.parametrize("status", [{"code": "500"}, {"details": []}, {"details": {"causes": [1]}}])
def test_a_malformed_status_is_an_api_error(status):
    assert isinstance(error_from_status(status, "watch"), Unavailable)
