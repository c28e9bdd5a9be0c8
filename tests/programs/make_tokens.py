"""Prints a key set, and good and bad tokens for the given issuer and audience."""

import hmac
import json
import sys
import time

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt.utils import base64url_encode

issuer, audience = sys.argv[1:]
usual = {"iss": issuer, "aud": audience, "sub": "ann", "exp": time.time() + 3600}
keys = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
stranger = rsa.generate_private_key(65537, 2048)
secret = b"a secret that the key set gives away"


def jwk(algorithm, key, **more):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True) | more


def token(algorithm="RS256", key=None, header=None, **changes):
    claims = {name: it for name, it in (usual | changes).items() if it is not None}
    header = {"kid": algorithm} if header is None else header
    return jwt.encode(claims, key or keys[algorithm], algorithm, header)


def signed_with_the_public_key():
    """PyJWT refuses to make this one."""
    public = keys["RS256"].public_key()
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    parts = {"alg": "HS256", "kid": "RS256"}, usual
    message = b".".join(base64url_encode(json.dumps(it).encode()) for it in parts)
    signature = hmac.digest(public.public_bytes(*form), message, "sha256")
    return (message + b"." + base64url_encode(signature)).decode()


published = [
    {"kty": "AKP", "alg": "ML-DSA-44", "kid": "unknown kind", "pub": "AA"},
    {"kty": "RSA", "kid": 7},
    jwk("HS256", secret, kid="HS256"),
    jwk("RS256", stranger.public_key(), kid="for encryption", use="enc"),
    jwk("RS256", keys["RS256"].public_key(), kid="no alg", x5t="AA", issuer=issuer),
    *(jwk(it, key.public_key(), kid=it, alg=it, use="sig") for it, key in keys.items()),
]
good = {algorithm: token(algorithm) for algorithm in keys} | {
    "a key without alg": token(header={"kid": "no alg", "nonce": "n", "ver": 2}),
    "PS256": token("PS256", keys["RS256"], {"kid": "no alg"}),
    "no kid": token("ES256", header={}),
    "several audiences": token(aud=["other", audience]),
    "a clock just ahead": token(nbf=int(time.time()) + 5),
}
header, _, signature = token().split(".")
bad = {
    "none": jwt.encode(usual, None, "none", {"kid": "RS256"}),
    "HS256 with the public key": signed_with_the_public_key(),
    "HS256 with a published secret": token("HS256", secret),
    "another family": token("ES256", header={"kid": "RS256"}),
    "another curve": token("ES384", header={"kid": "ES256"}),
    "not the key's alg": token("PS256", keys["RS256"], {"kid": "RS256"}),
    "expired": token(exp=int(time.time()) - 1),
    "no expiry": token(exp=None),
    "wrong issuer": token(iss=issuer + "x"),
    "no issuer": token(iss=None),
    "wrong audience": token(aud=audience + "x"),
    "no audience": token(aud=None),
    "other claims": ".".join([header, token(sub="root").split(".")[1], signature]),
    "no signature": token().rsplit(".", 1)[0] + ".",
    "a key for encryption": token(key=stranger, header={"kid": "for encryption"}),
    "its own key": token(
        key=stranger,
        header={"kid": "RS256", "jwk": jwk("RS256", stranger.public_key())},
    ),
    "a critical extension": token(header={"kid": "RS256", "crit": ["x"], "x": 1}),
}
print(json.dumps({"keys": published, "good": good, "bad": bad}))
