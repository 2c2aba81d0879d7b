"""Making an app's keys. Only the process that starts an app loads this."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skerry.wire.messages import Identity


def make_identities() -> tuple[Identity, Identity]:
    """One for a driver and one for its evaluators, each trusting the other alone."""
    driver, evaluator = _self_signed("driver"), _self_signed("evaluator")
    return Identity(*driver, trusted=evaluator[1]), Identity(*evaluator, trusted=driver[1])


def _self_signed(party: str) -> tuple[str, str]:
    key = Ed25519PrivateKey.generate()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"skerry {party}")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        # The keys end with the app. Dates could only make a host with a wrong clock fail.
        not_valid_before=datetime.datetime(1970, 1, 2),
        not_valid_after=datetime.datetime(9999, 12, 31),
    ).sign(key, None)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private.decode(), certificate.public_bytes(pem).decode()
