"""The part of Kubernetes' API server that signs service accounts' tokens and serves their keys."""

import base64
import contextlib
import json
import ssl
import time

from aiohttp import web
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.deploy.chart import NAMESPACE
from tests.support.certificates import write_certificate

ISSUER = "https://kubernetes.default.svc.cluster.local"


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class ClusterApi:
    def __init__(self, folder):
        self.certificate, self._tls_key = write_certificate(folder, "kubernetes.default.svc")
        self._key = rsa.generate_private_key(65537, 2048)
        self._for_itself = set()

    def issue(self, account, audience):
        """Without an audience, the token is for the API server."""
        now, subject = int(time.time()), f"system:serviceaccount:{NAMESPACE}:{account}"
        claims = {"iss": ISSUER, "sub": subject, "aud": [audience or ISSUER]}
        parts = {"alg": "RS256", "kid": "1"}, claims | {"iat": now, "nbf": now, "exp": now + 3600}
        signed = ".".join(_encoded(json.dumps(each).encode()) for each in parts)
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        token = f"{signed}.{_encoded(signature)}"
        if not audience:
            self._for_itself.add(f"Bearer {token}")
        return token

    @contextlib.asynccontextmanager
    async def serving(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.certificate, self._tls_key)
        application = web.Application()
        application.router.add_get("/openid/v1/jwks", self._keys)
        runner = web.AppRunner(application, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 443, ssl_context=tls).start()
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _keys(self, request):
        if request.headers.get("Authorization") not in self._for_itself:
            return web.Response(status=401)
        modulus = _encoded(self._key.public_key().public_numbers().n.to_bytes(256))
        key = {"use": "sig", "kty": "RSA", "kid": "1", "alg": "RS256", "n": modulus, "e": "AQAB"}
        return web.json_response({"keys": [key]}, content_type="application/jwk-set+json")
